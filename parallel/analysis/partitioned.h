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
  /// The same for CPU devices that share their memory, where the chip is such. It is never stored.
  std::shared_ptr<const Program> in_shared_memory = {};

  /// What the chip's own compiler is given, where that is not `program`. The `memory` is this one's.
  std::shared_ptr<const Program> for_chip = {};
  std::optional<int64_t> compiled_bytes = {};  ///< What that compiler has said.

  const Program& prepared() const { return for_chip ? *for_chip : program; }
  int64_t bytes() const { return compiled_bytes.value_or(memory.total()); }
  const Program& on(const Target& target) const {
    return target.shares_memory && in_shared_memory ? *in_shared_memory : program;
  }
};

struct Partitioned {
  Plan plan;
  Layout layout;
  StepCost cost;
  /// `init`, `train` where the model trains, and `predict`. Indexed tables add `swap_out` and `swap_in`.
  std::vector<SizedProgram> programs;
  std::string compiler = {};  ///< The one that was asked about their memory, if any.
  double host_bytes = 0;      ///< What its indexed tables need on each host.
  bool has_host_tables = false;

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
  /// The most that a program needs, by its compiler where that was asked.
  int64_t needed_bytes() const { return std::ranges::max(collect(programs, &SizedProgram::bytes)); }
  bool fits_devices() const { return needed_bytes() <= plan.cluster.memory_bytes(); }
  /// Unless the user has said how much there is, CPU devices take their part of it too.
  double needed_host_bytes() const {
    const bool shares = has_host_tables && plan.cluster.chip.shared_host && !plan.cluster.host_memory_override;
    return host_bytes + static_cast<double>(shares ? peak().total() * plan.cluster.devices() : 0);
  }
  /// Where no memory is given, that rules out tables on the host, but not an index of keys.
  bool fits_hosts() const {
    const auto capacity = static_cast<double>(plan.cluster.host_memory_bytes());
    return needed_host_bytes() <= capacity || (capacity == 0 && !has_host_tables);
  }
  bool fits() const { return fits_devices() && fits_hosts(); }
};

}  // namespace shardwright
