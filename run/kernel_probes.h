// Small models whose steps are nearly all table work, for measuring our kernels on CPU devices.
#pragma once

#include "codegen/compilation.h"
#include "runtime/session.h"

namespace shardwright {

struct KernelProbe {
  Resource resource;  ///< The one that takes most of its time.
  Compilation compilation;

  /// Of a step, as the cost model counts it.
  Usage usage() const;
  /// The median step.
  double measure(const std::shared_ptr<Runtime>& runtime) const;
};

/// Many ids for a table that stays in the cache, and then wide rows of one that does not.
std::vector<KernelProbe> make_kernel_probes(const Cluster& cluster);

}  // namespace shardwright
