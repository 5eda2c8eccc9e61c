// The resources that a lowered program takes, counted instruction by instruction.
//
// The search needs the cost model's formulas instead. This count is what tests hold them against, and what the timeline
// spreads them by.
#pragma once

#include "parallel/ir/program.h"
#include "parallel/target/usage.h"

namespace shardwright {

struct CountedUsage {
  Cause cause;
  size_t position;  ///< In the program's body: of the instruction, or of the loop that it is in.
  bool is_collective;
  Usage usage;  ///< Of one device, for all the times that it is expected to run.
};

/// For each instruction that stores something. XLA computes the others inside their users.
std::vector<CountedUsage> count_usage(const Program& program, const Cluster& cluster);

}  // namespace shardwright
