// Initial values on the device: a counter hash of (seed, name, 64-bit row, column), shaped into a distribution.
#pragma once

#include "graph/initializer.h"
#include "parallel/ir/builder.h"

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

/// a · b + c in 64 bits, from unsigned 32-bit arithmetic alone.
Halves multiply_add(Value a, Value b, Value c);

Halves halves_of(Builder& builder, std::uint64_t bits);

/// A part of a dense tensor of `whole_shape`. `positions` gives each element's along an axis, and `step` is unsigned.
Value random_tensor(const Halves& seed, const Halves& name_hash, const Initializer& distribution,
                    const Sizes& whole_shape, const std::function<Value(int64_t axis)>& positions, Value step);
/// Likewise, a whole number below each of the int32 `limits`.
Value random_integers(const Halves& seed, const Halves& name_hash, Value limits, const Sizes& whole_shape,
                      const std::function<Value(int64_t axis)>& positions, Value step);

}  // namespace shardwright
