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

/// The counter hash behind every random number.
std::uint32_t random_word(std::uint64_t seed, std::uint64_t name_hash, std::uint64_t row, int64_t column);

/// The reference's own statement of what the `init` program computes. `name_hash` is the `stable_hash` of the name.
/// Dropout's node N draws the values of "N/noise", with the finished updates added to the upper half of the row.
double initial_value(const Initializer& initializer, std::uint64_t seed, std::uint64_t name_hash, std::uint64_t row,
                     int64_t column);

/// That of a table of this width, as a model file spells it.
Json usual_table_initializer(int64_t width);

}  // namespace shardwright
