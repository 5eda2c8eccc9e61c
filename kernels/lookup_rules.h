// What a lookup makes of a bag's entries, for code that looks up on the host. The reference evaluator has its own
// rules.
#pragma once

#include <cmath>
#include <span>

#include "graph/model.h"

namespace shardwright {

/// Devices take a subnormal number for zero.
inline float flushed(float value) { return std::abs(value) < std::numeric_limits<float>::min() ? 0 : value; }

/// An entry counts if it is no padding, and its id and field are in range. Padding is never out of range.
inline bool is_padding(auto id, float weight) { return id == -1 || flushed(weight) == 0; }
inline bool is_in_range(auto number, int64_t limit) {
  return number >= 0 && number < static_cast<decltype(number)>(limit);
}

/// An entry's gain, by which its row is multiplied, is its weight over this divisor of all the weights of its result.
/// For the weights 3 and -4, that is 7 for a mean, 5 for `sqrtn`, and otherwise 1.
float divisor_of(Combiner combiner, const auto& weights) {
  if (combiner != Combiner::Mean && combiner != Combiner::Sqrtn) return 1;
  float total = 0;
  for (const float weight : weights) total += flushed(combiner == Combiner::Mean ? std::abs(weight) : weight * weight);
  if (total == 0) return 1;
  return combiner == Combiner::Mean ? total : std::sqrt(total);
}

void quantize(const Quantization& levels, std::span<float> row);

/// Takes an entry's row into its result, which starts as zeros.
void pool_row(Combiner combiner, float gain, std::span<const float> row, bool is_first, float* result);

}  // namespace shardwright
