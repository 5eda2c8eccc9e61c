// A plan with its per-device programs, and with what they are predicted to cost.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "parallel/analysis/cost.h"
#include "parallel/analysis/memory.h"
#include "parallel/target/target.h"

namespace shardwright {

struct SizedProgram {
  Program program;
  MemoryUse memory;
  /// The same for CPU devices that share their memory, where the chip is such. It is never stored, and needs less room.
  std::shared_ptr<const Program> in_shared_memory = {};

  const Program& on(const Target& target) const {
    return target.shares_memory && in_shared_memory ? *in_shared_memory : program;
  }
};

struct Partitioned {
  Plan plan;
  Layout layout;
  StepCost cost;
  /// `init`, `train` where the model trains, and `predict`.
  std::vector<SizedProgram> programs;

  const SizedProgram& program(std::string_view name) const {
    const auto found =
        std::ranges::find_if(programs, [&](const SizedProgram& sized) { return sized.program.name == name; });
    ensure(found != programs.end(), "a program is missing");
    return *found;
  }
  /// The program that runs step after step.
  const SizedProgram& step() const { return programs[1]; }
  /// The program that needs most memory, and that memory. It holds for full bags and any ids.
  const SizedProgram& largest() const {
    return *std::ranges::max_element(programs, {}, [](const SizedProgram& sized) { return sized.memory.total(); });
  }
  const MemoryUse& peak() const { return largest().memory; }
  bool fits() const { return peak().total() <= plan.cluster.memory_bytes(); }
};

}  // namespace shardwright
