// From a model and its plan to per-device programs, with what they are predicted to cost.
#pragma once

#include <vector>

#include "parallel/analysis/cost.h"
#include "parallel/analysis/memory.h"

namespace shardwright {

struct SizedProgram {
  Program program;
  MemoryUse memory;
};

struct Partitioned {
  Plan plan;
  Layout layout;
  StepCost cost;
  /// `init`, `train` where the model trains, and `predict`.
  std::vector<SizedProgram> programs;

  const SizedProgram& program(std::string_view name) const;
  /// The program that runs step after step.
  const SizedProgram& step() const { return programs[1]; }
  /// The memory of the program that needs most. It holds for full bags and any ids.
  const MemoryUse& peak() const;
  bool fits() const { return peak().total() <= plan.cluster.memory_bytes(); }
};

/// A `NoFit` error says that the plan passes a limit of the programs' 32-bit addresses.
Partitioned partition(const Model& model, const Step& step, Plan plan);

}  // namespace shardwright
