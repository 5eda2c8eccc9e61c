#include "onnx_writer/random.h"

#include <cmath>

#include "graph/bit_shaper.h"

namespace shardwright::onnx {
namespace {

/// A word of 32 bits is kept in an int64, since runtimes have few kernels for unsigned types.
Value low_word(Value x) { return x & 0xffffffffU; }

/// As a signed word, the factor gives the same low bits, and cannot overflow an int64.
Value times_word(Value x, std::uint32_t factor) { return low_word(x * static_cast<std::int32_t>(factor)); }

Value mix(Value x) {
  x = times_word(x ^ (x >> 16), 0x85ebca6bU);
  x = times_word(x ^ (x >> 13), 0xc2b2ae35U);
  return x ^ (x >> 16);
}

/// `RandomRow::word`.
Value random_words(std::uint64_t seed, std::uint64_t name_hash, Value rows, Value columns) {
  const auto word = [&](std::uint64_t bits) {
    return rows.builder->scalar(Element::Int64, static_cast<std::uint32_t>(bits));
  };
  const Value key0 = mix(word(name_hash) ^ mix(word(seed)));
  const Value key1 = mix(word(name_hash >> 32) ^ mix(low_word(word(seed >> 32) + key0)));
  const Value low = mix(low_word(rows) ^ key0);
  const Value high = mix(low_word(((rows >> 32) ^ key1) + low));
  return mix(mix(low_word(low + times_word(columns, 0x9e3779b9U))) ^ high);
}

/// The opset cannot reinterpret bits, so they are computed. That is exact for the positive normal floats that occur.
struct OnnxMath {
  using Float = Value;
  using Word = Value;

  static constexpr int kExponents = 254;

  /// The power of two for each biased exponent, from 1 on.
  static Value powers(Builder& builder) {
    const auto power = [](int64_t i) { return std::ldexp(1, static_cast<int>(i) - 126); };
    return builder.constant(Element::Float, {kExponents}, collect(first_integers(kExponents), power));
  }
  static Value bits(Value x) {
    const Value all = powers(*x.builder), position = last_not_above(all, kExponents, x);
    return position * 0x1p23 + cast(x / gather(all, position) * 0x1p23, Element::Int64);
  }
  static Value from_bits(Value word) {
    return gather(powers(*word.builder), (word >> 23) - 1) * (count(word & 0x7fffff) * 0x1p-23 + 1);
  }
  static Value count(Value word) { return cast(word, Element::Float); }
  static Value at_most(Value x, float /*limit*/) { return x; }
  static Value root(Value x) { return call("Sqrt", {x}); }
  static Value choose(Value condition, Value yes, Value no) { return where(condition, yes, no); }
};

Value shaped(Value words, const Initializer& distribution) {
  using Shaper = BitShaper<OnnxMath>;
  const auto number = [&](double value) { return words.builder->scalar(Element::Float, value); };
  Value x = Shaper::uniform(words);
  if (distribution.mass != 0) x = Shaper::normal(x, number(distribution.mass));
  return Shaper::scaled(x, number(distribution.center), number(distribution.scale));
}

/// The row and the column of each element, in shapes that broadcast to `dims`. The last axis gives the columns.
std::pair<Value, Value> places_of(const Shapes& shapes, const Dims& dims) {
  Value rows = shapes.builder().scalar(Element::Int64, 0);
  if (dims.empty()) return {rows, rows};
  for (size_t axis = 0; axis + 1 < dims.size(); ++axis)
    rows = unsqueeze(rows * shapes.size_of(dims[axis]), -1) + shapes.positions(dims[axis]);
  return {unsqueeze(rows, -1), shapes.positions(dims.back())};
}

}  // namespace

Value random_floats(const Shapes& shapes, const attributes::Random& random) {
  const auto [rows, columns] = places_of(shapes, random.dims);
  return shaped(random_words(random.seed, random.name_hash, rows, columns), random.distribution);
}

Value random_below(const Shapes& shapes, const attributes::Random& random, Value limits) {
  const auto [rows, columns] = places_of(shapes, random.dims);
  const Value limit = cast(maximum(limits, 0), Element::Int64);
  const Value carried = (random_words(random.seed, random.name_hash, rows, columns * 2 + 1) * limit) >> 32;
  return cast((random_words(random.seed, random.name_hash, rows, columns * 2) * limit + carried) >> 32, Element::Int32);
}

Value initial_values(const InitialRows& initial, Value ids, int64_t width) {
  const Value rows = unsqueeze(ids, 1), columns = ids.builder->integers(first_integers(width));
  const auto values_of = [&](const InitialRows& piece) {
    const Value values = shaped(random_words(piece.seed, piece.name_hash, rows, columns), piece.initializer);
    return piece.bfloat16 ? nearest_bfloat16(values) : values;
  };
  Value values = values_of(initial);
  for (const InitialRows* piece = &initial; piece->beyond; piece = piece->beyond.get())
    values = where(rows < piece->end, values, values_of(*piece->beyond));
  return values;
}

}  // namespace shardwright::onnx
