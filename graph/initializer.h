// Initial values. They depend on (seed, name, row, column) alone, so never on the plan.
#pragma once

#include <cstdint>

#include "support/json_field.h"

namespace shardwright {

/// Every distribution as `center + scale · x`. With u uniform on (-1, 1), x is u itself where `mass` is 0, and
/// otherwise √2 erf⁻¹(mass · u): the central `mass` of a standard normal.
struct Initializer {
  double center = 0;
  double scale = 0;
  double mass = 0;

  static Initializer constant(double value) { return {value, 0, 0}; }
  static Initializer uniform(double low, double high) { return {(low + high) / 2, (high - low) / 2, 0}; }
  /// Of a dense weight or bias.
  static Initializer by_fan_in(int64_t fan_in);
};

Initializer read_initializer(const Field& field);

/// The counter hash behind every random number, for the columns of one row.
class RandomRow {
 public:
  RandomRow(std::uint64_t seed, std::uint64_t name_hash, std::uint64_t row);
  std::uint32_t word(int64_t column) const {
    return mix(mix(low_ + static_cast<std::uint32_t>(column) * 0x9e3779b9U) ^ high_);
  }

 private:
  /// MurmurHash3's finalizer: a bijection in which every bit moves every other.
  static std::uint32_t mix(std::uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bU;
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    return x ^ (x >> 16);
  }

  // A row has 64 bits of state: with 32, tables of millions of rows would repeat some.
  std::uint32_t low_;
  std::uint32_t high_;
};

/// The reference's own statement of what the `init` program computes. `name_hash` is the `stable_hash` of the name.
/// Dropout's node N draws the values of "N/noise", with the finished updates added to the upper half of the row.
double initial_value(const Initializer& initializer, std::uint64_t seed, std::uint64_t name_hash, std::uint64_t row,
                     int64_t column);

/// That of a table of this width, as a model file spells it.
Json usual_table_initializer(int64_t width);

}  // namespace shardwright
