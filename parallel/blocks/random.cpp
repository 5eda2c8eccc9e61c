#include "parallel/blocks/random.h"

#include <array>
#include <numbers>

namespace shardwright {
namespace {

Value mix(Value x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return x ^ (x >> 16);
}

/// On (-1, 1), and exact in float32.
Value centered_uniform(Value bits) {
  return (convert(convert(bits >> 9, DType::Int32), DType::Float32) + 0.5) * 0x1p-22 - 1;
}

/// The single-precision polynomials of M. Giles, "Approximating the erfinv function" (2010). StableHLO has no such op.
Value inverse_erf(Value x) {
  constexpr std::array kCentral = {2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
                                   -0.00125372503, -0.00417768164, 0.246640727,    1.50140941};
  constexpr std::array kTail = {-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
                                -0.0076224613,   0.00943887047,  1.00167406,    2.83297682};
  const auto polynomial = [](const auto& coefficients, Value at) {
    Value total = at * coefficients[0] + coefficients[1];
    for (size_t i = 2; i < coefficients.size(); ++i) total = total * at + coefficients[i];
    return total;
  };
  const Value below = 1 - x;
  const Value w = -elementwise(Opcode::Log, {below * (1 + x)});
  const Value central = polynomial(kCentral, w - 2.5);
  const Value tail = polynomial(kTail, sqrt(w) - 3);
  return select(w < 5, central, tail) * x;
}

}  // namespace

Value random_bits(const Halves& seed, const Halves& name_hash, const Halves& row, Value column) {
  const Value key0 = mix(name_hash.low ^ mix(seed.low));
  const Value key1 = mix(name_hash.high ^ mix(seed.high + key0));
  const Value row0 = mix(row.low ^ key0);
  const Value row1 = mix((row.high ^ key1) + row0);
  return mix(mix(row0 + column * 0x9e3779b9U) ^ row1);
}

Value shape_bits(Value bits, Value center, Value scale, Value mass) {
  const Value u = centered_uniform(bits);
  const Value normal = inverse_erf(mass * u) * std::numbers::sqrt2;
  return center + scale * select(equal(mass, 0), u, normal);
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

Value random_tensor(const Halves& seed, const Halves& name_hash, const Initializer& distribution,
                    const Sizes& whole_shape, const std::function<Value(int64_t axis)>& positions, Value step) {
  Builder& builder = *step.builder;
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
  const Value bits = random_bits(seed, name_hash, {row, step}, column);
  const Values numbers = {builder.scalar(DType::Float32, distribution.center),
                          builder.scalar(DType::Float32, distribution.scale),
                          builder.scalar(DType::Float32, distribution.mass)};
  if (distribution.mass == 0) return numbers[0] + numbers[1] * centered_uniform(bits);
  return shape_bits(bits, numbers[0], numbers[1], numbers[2]);
}

}  // namespace shardwright
