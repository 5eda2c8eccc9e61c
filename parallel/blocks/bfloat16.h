// bfloat16 on the devices, kept as its 16 bits.
//
// XLA's CPU compiler would widen a whole buffer of real bfloat16 to scatter into it, and rows that share a line need
// sums of changes that are exact.
#pragma once

#include <optional>

#include "graph/bfloat16.h"
#include "parallel/ir/builder.h"

namespace shardwright {

/// As `to_bfloat16` on the host. `carry` is unsigned, and its lower half counts.
inline Value narrow_to_bfloat16(Value x, std::optional<Value> carry = std::nullopt) {
  const Value bits = bitcast(x, DType::UInt32);
  const Value added = carry ? *carry & 0xffff : ((bits >> 16) & 1) + 0x7fff;
  const Value upper = (bits + added) >> 16;
  return convert(select(equal(x, x), upper, kBfloat16Nan), DType::UInt16);
}

/// Floats stay as they are.
inline Value as_floats(Value x) {
  return x.dtype() == DType::UInt16 ? bitcast(convert(x, DType::UInt32) * 0x10000, DType::Float32) : x;
}

}  // namespace shardwright
