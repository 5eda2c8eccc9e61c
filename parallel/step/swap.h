// The two programs that move rows of indexed tables between the host and the devices, in chunks of a fixed size.
//
// They are apart because XLA would copy an arena that one program both reads and writes at unrelated rows.
#pragma once

#include "parallel/plan/context.h"

namespace shardwright {

inline constexpr const char* kSwapOut = "swap_out";
inline constexpr const char* kSwapIn = "swap_in";

/// What a port of the role `Swapped` is for. It has a group's rows, [chunk] and in ascending order with `kNoRow` at
/// the end, or their values in one of its arena's buffers, [chunk, width].
struct SwapPorts {
  static constexpr int64_t kRows = -1;

  int64_t group;
  int64_t buffer;  ///< From the arena's first.

  int64_t index() const { return group * kEach + buffer + 1; }
  static SwapPorts of(const Port& port) { return {port.index / kEach, port.index % kEach - 1}; }

 private:
  static constexpr int64_t kEach = 8;
};

/// Gives the weights and slots of rows.
Program lower_swap_out(const LoweringContext& context);
/// Replaces rows in all of their arena's buffers, in place.
Program lower_swap_in(const LoweringContext& context);

}  // namespace shardwright
