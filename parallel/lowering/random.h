// Initial values on the device: a counter hash of (seed, name, 64-bit row, column), shaped into a distribution.
#pragma once

#include "parallel/builder.h"

namespace shardwright {

/// 64 bits as two unsigned halves.
struct Halves {
  Value low;
  Value high;
};

/// `column` is unsigned. The operands broadcast against each other.
Value random_bits(const Halves& seed, const Halves& name_hash, const Halves& row, Value column);

/// The three scalars are those of an `Initializer`.
Value shape_bits(Value bits, Value center, Value scale, Value mass);

}  // namespace shardwright
