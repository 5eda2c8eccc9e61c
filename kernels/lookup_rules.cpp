#include "kernels/lookup_rules.h"

#include <algorithm>

namespace shardwright {

void quantize(const Quantization& levels, std::span<float> row) {
  for (float& value : row) {
    const float above = std::clamp(value, levels.lower, levels.upper) - levels.lower;
    value = levels.lower + std::floor(above * levels.levels_per_unit() + 0.5F) * levels.spacing();
  }
}

void pool_row(Combiner combiner, float gain, std::span<const float> row, bool is_first, float* result) {
  for (size_t i = 0; i < row.size(); ++i) {
    const float term = gain * row[i];
    // A maximum would hide a NaN.
    result[i] =
        combiner == Combiner::Max && !is_first && !std::isnan(term) ? std::max(result[i], term) : result[i] + term;
  }
}

}  // namespace shardwright
