// Pooling rows whose gradients depend on their values: under `max` or `max_norm`, or with learned weights. These follow
// `Pooled`, in parallel/blocks/pooling.h.

#include <algorithm>
#include <cmath>

#include "kernels/kernel.h"
#include "kernels/optimizers.h"
#include "kernels/row_view.h"

namespace shardwright {
namespace {

enum KeptOperand { KeptRowValues, KeptTargets, KeptCounts, KeptIdle, KeptGains, KeptNorms, KeptResults, KeptCotangent };

class KeptEntries {
 public:
  explicit KeptEntries(const KernelCall& call)
      : rows(call.operands[KeptRowValues]),
        targets(call.operands[KeptTargets].all<const std::int32_t>()),
        counts(call.operands[KeptCounts].all<const bool>()),
        takes_max(call.attributes.at("takes_max") != 0),
        idle_(call.operands[KeptIdle].if_given<bool>()),
        gains_(call.operands[KeptGains].if_given<float>()),
        max_norms_(call.operands[KeptNorms].if_given<float>()) {}

  bool is_idle(size_t i) const { return !idle_.empty() && idle_[i]; }
  float gain(size_t i) const { return gains_.empty() ? 1 : gains_[i]; }
  /// 0 where there is no `max_norm`.
  SHARDWRIGHT_IN_KERNEL float norm(size_t i) const {
    return max_norms_.empty() ? 0 : std::sqrt(row_rules::sum_of_squares(rows[i], rows.width()));
  }
  bool is_clipped(size_t i, float norm) const { return !max_norms_.empty() && !(norm <= max_norms_[i]); }
  /// What `max_norm` multiplies the row by.
  float shrink(size_t i, float norm) const { return is_clipped(i, norm) ? max_norms_[i] / norm : 1; }

  RowView<const float> rows;
  std::span<const std::int32_t> targets;
  std::span<const bool> counts;
  bool takes_max;

 private:
  std::span<const bool> idle_;
  std::span<const float> gains_, max_norms_;
};

SHARDWRIGHT_IN_KERNEL void pool_kept(const KernelCall& call) {
  const KeptEntries in(call);
  const RowView<float> results(call.results[0]);
  const std::span<float> all = call.results[0].all<float>();
  std::ranges::fill(all, in.takes_max ? -INFINITY : 0);
  for (size_t i = 0; i < in.targets.size(); ++i) {
    if (!in.counts[i] || !results.has(in.targets[i])) continue;
    const float shrink = in.shrink(i, in.norm(i)), gain = in.gain(i);
    const float* __restrict row = in.rows[i];
    float* __restrict result = results[in.targets[i]];
    for (int64_t c = 0; c < results.width(); ++c) {
      const float term = row[c] * shrink * gain;
      // A maximum would hide a NaN.
      result[c] = in.takes_max ? (term > result[c] || std::isnan(term) ? term : result[c]) : result[c] + term;
    }
  }
  if (in.takes_max) std::ranges::replace(all, -INFINITY, 0.0F);
}

/// For each element of a result, the entries that reach its maximum. They share its gradient.
SHARDWRIGHT_IN_KERNEL void count_ties(const KeptEntries& in, const RowView<const float>& results,
                                      const KernelArray& to) {
  const RowView<float> ties(to);
  std::ranges::fill(to.all<float>(), 0.0F);
  for (size_t i = 0; i < in.targets.size(); ++i) {
    if (!in.counts[i] || !results.has(in.targets[i])) continue;
    const float shrink = in.shrink(i, in.norm(i)), gain = in.gain(i);
    const float *row = in.rows[i], *result = results[in.targets[i]];
    float* __restrict count = ties[in.targets[i]];
    for (int64_t c = 0; c < results.width(); ++c) count[c] += row[c] * shrink * gain == result[c] ? 1.0F : 0.0F;
  }
}

/// In place, from the gradient of an entry's term to that of its row.
SHARDWRIGHT_IN_KERNEL void back_to_row(const KeptEntries& in, size_t i, float norm, float* __restrict gradient) {
  const int64_t width = in.rows.width();
  const float* row = in.rows[i];
  const float gain = in.gain(i), shrink = in.shrink(i, norm);
  for (int64_t c = 0; c < width; ++c) gradient[c] *= gain;
  if (!in.is_clipped(i, norm)) return;
  // A clipped row has a fixed length, so the part of the gradient along it drops out.
  float along = 0;
  for (int64_t c = 0; c < width; ++c) along += row[c] / norm * gradient[c];
  for (int64_t c = 0; c < width; ++c) gradient[c] = (gradient[c] - row[c] / norm * along) * shrink;
}

SHARDWRIGHT_IN_KERNEL void find_kept_gradients(const KernelCall& call) {
  const KeptEntries in(call);
  const RowView<const float> results(call.operands[KeptResults]), cotangent(call.operands[KeptCotangent]);
  const RowView<float> out(call.results[0]);
  const bool of_gains = call.attributes.at("of_gains") != 0;
  const int64_t width = results.width();
  if (in.takes_max) count_ties(in, results, call.results[1]);
  const RowView<const float> ties(call.results[1]);
  std::vector<float> own(width);
  for (size_t i = 0; i < in.targets.size(); ++i) {
    if (!(in.counts[i] || (of_gains && in.is_idle(i))) || !results.has(in.targets[i])) {
      std::fill_n(out[i], out.width(), 0.0F);
      continue;
    }
    const float norm = in.norm(i), shrink = in.shrink(i, norm), gain = in.gain(i);
    const float *row = in.rows[i], *result = results[in.targets[i]], *given = cotangent[in.targets[i]];
    float* __restrict gradient = of_gains ? own.data() : out[i];
    if (!in.takes_max) {
      std::copy_n(given, width, gradient);
    } else if (in.counts[i]) {
      const float* count = ties[in.targets[i]];
      for (int64_t c = 0; c < width; ++c) gradient[c] = row[c] * shrink * gain == result[c] ? given[c] / count[c] : 0;
    } else {
      for (int64_t c = 0; c < width; ++c) gradient[c] = result[c] <= 0 ? given[c] : 0;
    }
    if (!of_gains) {
      back_to_row(in, i, norm, gradient);
      continue;
    }
    // The column that pads a narrower cell may hold anything, and its gradient is zero.
    float dot = 0;
    for (int64_t c = 0; c < width; ++c) dot += gradient[c] == 0 ? 0 : gradient[c] * (row[c] * shrink);
    *out[i] = dot;
  }
}

}  // namespace

void pool_kept_rows(const KernelCall& call) { run_with<pool_kept>(call.instructions, call); }
void kept_row_gradients(const KernelCall& call) { run_with<find_kept_gradients>(call.instructions, call); }

}  // namespace shardwright
