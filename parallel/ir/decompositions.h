// Ops that some compilers refuse, built from ones that they take. Each gives exactly the same result.
#pragma once

#include "parallel/ir/builder.h"

namespace shardwright {

/// For int32, as pairs of 16-bit halves. Updates that replace one element must be equal, and at most 255 may be summed.
Value scatter_as_floats(Value x, Value indices, Value updates, details::Scatter how);

/// A stable sort for each of the first `keys` operands, from the last to the first.
Values sort_key_by_key(Values operands, int64_t keys);

/// For `all_reduce`.
Value gather_and_reduce(Value x, Reduction reduction, const Sizes& mesh_axes);
/// For `reduce_scatter`.
Value swap_and_sum(Value x, int64_t axis, const Sizes& mesh_axes);

}  // namespace shardwright
