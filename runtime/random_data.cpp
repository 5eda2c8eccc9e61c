#include "runtime/random_data.h"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <cmath>

#include "graph/analysis/input_uses.h"

namespace shardwright {
namespace {

/// SplitMix64, because the standard library's distributions differ between implementations.
class Stream {
 public:
  Stream(std::uint64_t seed, std::uint64_t name_hash, int64_t sample) : state_(seed) {
    state_ = next() ^ name_hash;
    state_ = next() ^ static_cast<std::uint64_t>(sample);
    state_ = next();
  }

  /// In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

 private:
  std::uint64_t next() { return scrambled(state_ += 0x9e3779b97f4a7c15); }

  std::uint64_t state_;
};

/// From the continuous power law on [1, limit + 1), which is uniform where `zipf` is 0.
double draw_below(Stream& stream, double limit, double zipf) {
  const double u = stream.uniform();
  const double power = 1 - zipf;
  const double x =
      std::abs(power) < 1e-9 ? std::pow(limit + 1, u) : std::pow(1 + u * (std::pow(limit + 1, power) - 1), 1 / power);
  return std::clamp(std::floor(x) - 1, 0.0, limit - 1);
}

double draw(Stream& stream, const Input& input, const InputUse& use, const TensorType& type, RandomIds ids) {
  const bool awkward = ids == RandomIds::Awkward;
  if (input.is_label) return stream.uniform() < 0.5 ? 0 : 1;
  if (type.dtype != DType::Float32 && !use.limit) return 1 + draw_below(stream, 3, 0);  // It may be a divisor.
  if (use.is_weight && awkward && stream.uniform() < 0.1) return 0;
  if (type.dtype == DType::Float32) return use.is_weight ? 0.5 + stream.uniform() : 0.05 + 0.95 * stream.uniform();

  // Awkward keys are too many for their table.
  const int64_t most = use.keys ? *use.keys * (awkward ? 2 : 1) : *use.limit;
  const auto limit = static_cast<double>(std::min(most, type.dtype == DType::Int32 ? kInt32Max : kInt64Max));
  if (!use.is_id) return draw_below(stream, limit, 0);
  const auto length = static_cast<double>(type.rank() > 1 ? type.dims.back().size : 1);
  if (stream.uniform() >= (awkward ? 0.85 : input.stats.mean_length.value_or(length) / length)) return -1;
  if (!awkward) return draw_below(stream, limit, input.stats.zipf);
  const double kind = stream.uniform();
  const double id = draw_below(stream, limit, kind < 0.5 ? 0 : 1);
  return kind < 0.75 ? id : limit - 1 - id;
}

}  // namespace

void fill_randomly(const Model& model, int64_t first_sample, int64_t samples, RandomIds ids, Batch& batch) {
  const std::vector<InputUse> uses = find_input_uses(model);
  batch.samples = samples;
  tbb::parallel_for(int64_t{0}, samples, [&](int64_t sample) {
    for (const int64_t i : batch.inputs()) {
      const Input& input = model.inputs[i];
      Stream stream(model.seed, stable_hash(input.name), first_sample + sample);
      for (int64_t column = 0; column < batch.width(i); ++column) {
        const double value = draw(stream, input, uses[i], model.graph[input.node].type, ids);
        batch.set(i, sample, column, value);
        if (uses[i].keys && value >= 0 && batch.dtype(i) == DType::Int64)
          batch.row<int64_t>(i, sample)[column] = static_cast<int64_t>(scrambled(static_cast<std::uint64_t>(value)));
      }
    }
  });
}

}  // namespace shardwright
