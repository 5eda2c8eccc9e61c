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

/// Prints the programs.
Compilation emit(Model model, Step step, Partitioned partitioned, Provenance provenance = {});

}  // namespace shardwright
