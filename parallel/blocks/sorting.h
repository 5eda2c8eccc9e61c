// Sorting row numbers and finding the distinct ones, in buffers of a fixed size.
#pragma once

#include "parallel/ir/builder.h"

namespace shardwright {

/// Stands for no row. It sorts last, reads something arbitrary, and writes nothing.
inline constexpr int64_t kNoRow = kInt32Max;

/// n entries in the order of their keys.
struct SortedEntries {
  Values keys;
  Value order;  ///< Where each came from.
  Value rank;   ///< The number of distinct keys before it.
};

/// A stable one, from a single array of keys and positions together, which must fit 63 bits. XLA's CPU devices sort
/// one array several times as fast as two.
Value sorting_order(Value keys);
/// All `arrays` in the order of the first, which is int32.
Values sort_by_first(const Values& arrays, bool stable);

/// Each row of two matrices, by the first and among equals by the second.
Values sort_rows(Value first, Value second);

SortedEntries in_order(Values keys, Value order);
SortedEntries sort_keys(const Values& keys, bool stable);
Value rank_of_sorted(const Values& keys);

/// [capacity], with each of the int32 `values` at its position, and `kNoRow` elsewhere. `positions` must ascend.
Value compact(Value values, Value positions, int64_t capacity);

}  // namespace shardwright
