#include "graph/initializer.h"

#include <boost/math/special_functions/erf.hpp>
#include <cmath>
#include <numbers>

#include "support/json.h"

namespace shardwright {
namespace {

using std::uint32_t;
using std::uint64_t;

uint32_t low(uint64_t x) { return static_cast<uint32_t>(x); }
uint32_t high(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

}  // namespace

Initializer Initializer::by_fan_in(int64_t fan_in) { return {0, 1 / std::sqrt(static_cast<double>(fan_in)), 0}; }

Json usual_table_initializer(int64_t width) {
  return {{"type", "truncated_normal"}, {"mean", 0.0}, {"stddev", 1 / std::sqrt(width)}};
}

Initializer read_initializer(const Field& field) {
  const Names kinds = {"uniform", "normal", "truncated_normal", "constant"};
  const std::string& kind = kinds[field.required("type").one_of(kinds)];
  if (kind == "constant") {
    field.allow_keys({"type", "value"});
    return Initializer::constant(field.required("value").number());
  }
  if (kind == "uniform") {
    field.allow_keys({"type", "low", "high"});
    const double least = field.required("low").number();
    return Initializer::uniform(least, field.required("high").number(least));
  }
  field.allow_keys({"type", "mean", "stddev"});
  const double within_two_sigma = std::erf(std::numbers::sqrt2);
  return {field.or_default("mean", 0.0).number(), field.required("stddev").number(0),
          kind == "normal" ? 1 : within_two_sigma};
}

RandomRow::RandomRow(uint64_t seed, uint64_t name_hash, uint64_t row) {
  const uint32_t key0 = mix(low(name_hash) ^ mix(low(seed)));
  const uint32_t key1 = mix(high(name_hash) ^ mix(high(seed) + key0));
  low_ = mix(low(row) ^ key0);
  high_ = mix((high(row) ^ key1) + low_);
}

double initial_value(const Initializer& initializer, uint64_t seed, uint64_t name_hash, uint64_t row, int64_t column) {
  const uint32_t bits = RandomRow(seed, name_hash, row).word(column);

  const double u = ((bits >> 9) + 0.5) * 0x1p-22 - 1;
  const double x = initializer.mass == 0 ? u : std::numbers::sqrt2 * boost::math::erf_inv(initializer.mass * u);
  return initializer.center + initializer.scale * x;
}

}  // namespace shardwright
