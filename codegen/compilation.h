// A model with its plan and programs: all that is needed to write a compiled folder, or to run it.
#pragma once

#include <map>
#include <string>

#include "parallel/partition.h"
#include "parallel/provenance.h"

namespace shardwright {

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

/// A program's text for a back end. Those that use SparseCore are printed again if they need `room` times their limits,
/// or portable calls; an edited file is then an error.
std::string text_for_backend(const Compilation& compilation, const std::string& name, bool has_sparsecore,
                             int64_t room = 1);

/// Prints the programs.
Compilation emit(Model model, Step step, Partitioned partitioned, Provenance provenance = {});

}  // namespace shardwright
