// bfloat16 on the devices, kept as its 16 bits.
//
// XLA's CPU compiler would widen a whole buffer of real bfloat16 to scatter into it, and rows that share a line need
// sums of changes that are exact.
#pragma once

#include <optional>

#include "parallel/ir/builder.h"

namespace shardwright {

/// As `to_bfloat16` on the host. `carry` is unsigned, and its lower half counts.
Value narrow_to_bfloat16(Value x, std::optional<Value> carry = std::nullopt);
/// Floats stay as they are.
Value as_floats(Value x);

}  // namespace shardwright
