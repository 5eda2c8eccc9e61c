// A model with its plan and programs: all that is needed to write a compiled folder, or to run it.
#pragma once

#include <map>
#include <string>

#include "parallel/partition.h"
#include "parallel/plan/provenance.h"

namespace shardwright {

enum class Platform { Cpu, Tpu, Other };

struct Compilation {
  Model model;
  Step step;
  Partitioned partitioned;
  Provenance provenance;
  std::map<std::string, std::string> stablehlo;  ///< By the program's name.

  const Plan& plan() const { return partitioned.plan; }
  const Layout& layout() const { return partitioned.layout; }
  int64_t devices() const { return partitioned.plan.mesh.devices(); }
};

/// A program's text for a back end. One that uses SparseCore is printed again if it needs `room` times its limits, or
/// portable calls, and an edited file is then an error. Any other edited file is taken as it is.
std::string text_for_backend(const Compilation& compilation, const std::string& name, Platform platform,
                             int64_t room = 1);

/// What follows the description of the devices. Empty for a plan that does not use SparseCore.
std::string sparsecore_remark(const Compilation& compilation, Platform platform);

/// Prints the programs.
Compilation emit(Model model, Step step, Partitioned partitioned, Provenance provenance = {});

}  // namespace shardwright
