// When a step's predicted time is spent. Nothing is taken to overlap, so one span follows the other.
#pragma once

#include "parallel/analysis/partitioned.h"

namespace shardwright {

struct Span {
  Cause cause;
  bool network;
  double seconds;
  /// The instructions of the program's body that it is for, from the first to the last.
  size_t first;
  size_t last;
};

/// The first instruction after a lookup that serves a gradient, or the number of instructions if none does.
size_t start_of_backward(const Program& program);

/// Each cause's time, as the cost model has it, is spread over that cause's instructions by their rough weight.
/// So the spans add up to the step, and for each cause to its work.
std::vector<Span> make_timeline(const Partitioned& partitioned);

}  // namespace shardwright
