#include "parallel/blocks/random.h"

#include "graph/bit_shaper.h"

namespace shardwright {
namespace {

Value mix(Value x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return x ^ (x >> 16);
}

struct ProgramMath {
  using Float = Value;
  using Word = Value;

  static Value count(Value word) { return convert(convert(word, DType::Int32), DType::Float32); }
  static Value bits(Value x) { return bitcast(x, DType::UInt32); }
  static Value from_bits(Value word) { return bitcast(word, DType::Float32); }
  static Value at_most(Value x, float limit) { return minimum(x, limit); }
  static Value root(Value x) { return sqrt(x); }
  static Value choose(Value condition, Value yes, Value no) { return select(condition, yes, no); }
};

using Shaper = BitShaper<ProgramMath>;

}  // namespace

Value random_bits(const Halves& seed, const Halves& name_hash, const Halves& row, Value column) {
  const Value key0 = mix(name_hash.low ^ mix(seed.low));
  const Value key1 = mix(name_hash.high ^ mix(seed.high + key0));
  const Value row0 = mix(row.low ^ key0);
  const Value row1 = mix((row.high ^ key1) + row0);
  return mix(mix(row0 + column * 0x9e3779b9U) ^ row1);
}

Value shape_bits(Value bits, Value center, Value scale, Value mass) {
  const Value uniform = Shaper::uniform(bits);
  const Value normal = Shaper::normal(uniform, mass);
  return Shaper::scaled(select(equal(mass, 0), uniform, normal), center, scale);
}

Halves multiply_add(Value a, Value b, Value c) {
  const Values x = {a & 0xffff, a >> 16};
  const Values y = {b & 0xffff, b >> 16};
  const Value carried = (x[0] * y[0]) >> 16;
  const Value first = x[1] * y[0] + carried;
  const Value rest = first & 0xffff;
  const Value second = x[0] * y[1] + rest;
  const Value low = a * b + c;
  Value high = x[1] * y[1];
  for (const Value more : {first >> 16, second >> 16, convert(low < c, DType::UInt32)}) high = high + more;
  return {low, high};
}

Halves halves_of(Builder& builder, std::uint64_t bits) {
  const auto word = [&](std::uint64_t half) { return builder.scalar(DType::UInt32, static_cast<std::uint32_t>(half)); };
  return {word(bits), word(bits >> 32)};
}

namespace {

/// The row and the column of each element, where the last axis gives the columns.
std::pair<Value, Value> places_in(Builder& builder, const Sizes& whole_shape,
                                  const std::function<Value(int64_t axis)>& positions) {
  Value row = builder.scalar(DType::UInt32, 0);
  Value column = row;
  for (int64_t axis = 0; axis < std::ssize(whole_shape); ++axis) {
    const Value own = convert(positions(axis), DType::UInt32);
    if (axis + 1 == std::ssize(whole_shape)) {
      column = own;
    } else {
      row = row * whole_shape[axis];
      row = row + own;
    }
  }
  return {row, column};
}

}  // namespace

Value random_integers(const Halves& seed, const Halves& name_hash, Value limits, const Sizes& whole_shape,
                      const std::function<Value(int64_t axis)>& positions, Value step) {
  const auto [row, column] = places_in(*step.builder, whole_shape, positions);
  const Value limit = convert(maximum(limits, 0), DType::UInt32), none = step.builder->scalar(DType::UInt32, 0);
  const Value carried = multiply_add(random_bits(seed, name_hash, {row, step}, column * 2 + 1), limit, none).high;
  return convert(multiply_add(random_bits(seed, name_hash, {row, step}, column * 2), limit, carried).high,
                 DType::Int32);
}

Value random_tensor(const Halves& seed, const Halves& name_hash, const Initializer& distribution,
                    const Sizes& whole_shape, const std::function<Value(int64_t axis)>& positions, Value step) {
  Builder& builder = *step.builder;
  const auto [row, column] = places_in(builder, whole_shape, positions);
  const Value bits = random_bits(seed, name_hash, {row, step}, column);
  const Values numbers = {builder.scalar(DType::Float32, distribution.center),
                          builder.scalar(DType::Float32, distribution.scale),
                          builder.scalar(DType::Float32, distribution.mass)};
  if (distribution.mass == 0) return numbers[0] + numbers[1] * Shaper::uniform(bits);
  return shape_bits(bits, numbers[0], numbers[1], numbers[2]);
}

}  // namespace shardwright
