// The lazy optimizers, on one row. They follow graph/optimizers/update.cpp, against which the tests hold them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "graph/optimizers/update.h"
#include "kernels/instruction_set.h"
#include "kernels/row_view.h"

namespace shardwright {

/// Those of one table, in one step.
class StepSettings {
 public:
  StepSettings(OptimizerKind kind, std::span<const float> numbers, float rate, std::int32_t steps_done) {
    using enum Setting;
    std::ranges::copy(numbers, numbers_.begin());
    const auto is_set = [&](Setting setting) { return (*this)[setting] != neutral_value(setting); };
    adjusts_gradient = is_set(LeastGradient) || is_set(MostGradient) || is_set(WeightDecay);
    clips_weight = is_set(LeastWeight) || is_set(MostWeight);
    shrinkage = rate * (*this)[DecoupledDecay];
    if (kind == OptimizerKind::Adam) {
      const float t = std::max(static_cast<float>(steps_done) - (*this)[FirstStep], 0.0F) + 1;
      const float of_squares = std::sqrt(-std::expm1(t * (*this)[LogBeta2]));
      rate *= of_squares / -std::expm1(t * (*this)[LogBeta1]);
      numbers_[static_cast<size_t>(Epsilon)] += (*this)[EpsilonAfterCorrection] * of_squares;
    }
    rate /= static_cast<float>(steps_done) * (*this)[RateDecay] + 1;
    numbers_[static_cast<size_t>(Setting::Rate)] = rate;
  }

  float operator[](Setting setting) const { return numbers_[static_cast<size_t>(setting)]; }
  /// With Adam's bias correction, or Adagrad's decay.
  float rate() const { return (*this)[Setting::Rate]; }

  bool adjusts_gradient;
  bool clips_weight;
  float shrinkage;  ///< The share of each weight that decoupled decay takes.

 private:
  std::array<float, kSettings> numbers_{};
};

/// A row's weights and slots. A per-row slot has one number.
struct RowState {
  float* weights;
  float* first_slot;
  float* second_slot;
  int64_t width;
};

namespace row_rules {

using enum Setting;

SHARDWRIGHT_IN_KERNEL float ratio(float numerator, float denominator) {
  const float quotient = numerator / denominator;
  return denominator == 0 ? 0 : quotient;
}

SHARDWRIGHT_IN_KERNEL float clamped(float x, float least, float most) {
  const float above = x < least ? least : x;
  return above > most ? most : above;
}

SHARDWRIGHT_IN_KERNEL void sgd(float* __restrict w, const float* __restrict g, int64_t width, float rate) {
  for (int64_t i = 0; i < width; ++i) w[i] -= rate * g[i];
}

SHARDWRIGHT_IN_KERNEL void sgd_momentum(float* __restrict w, float* __restrict m, const float* __restrict g,
                                        int64_t width, const StepSettings& h) {
  for (int64_t i = 0; i < width; ++i) {
    m[i] = h[Beta1] * m[i] + g[i];
    w[i] -= h.rate() * (h[OfMomentum] * m[i] + h[OfStep] * g[i]);
  }
}

SHARDWRIGHT_IN_KERNEL void adagrad(float* __restrict w, float* __restrict total, const float* __restrict g,
                                   int64_t width, const StepSettings& h) {
  for (int64_t i = 0; i < width; ++i) {
    total[i] += g[i] * g[i];
    w[i] -= h.rate() * ratio(g[i], std::sqrt(total[i]) + h[Epsilon]);
  }
}

SHARDWRIGHT_IN_KERNEL float sum_of_squares(const float* g, int64_t width) {
  return sum_terms(width, [g](int64_t i) { return g[i] * g[i]; });
}

SHARDWRIGHT_IN_KERNEL void rowwise_adagrad(float* w, float& total, const float* g, int64_t width, float mean_square,
                                           const StepSettings& h) {
  total += mean_square;
  sgd(w, g, width, ratio(h.rate(), std::sqrt(total) + h[Epsilon]));
}

SHARDWRIGHT_IN_KERNEL void adam(float* __restrict w, float* __restrict m, float* __restrict v,
                                const float* __restrict g, int64_t width, const StepSettings& h) {
  for (int64_t i = 0; i < width; ++i) {
    m[i] = h[Beta1] * m[i] + h[Gain1] * g[i];
    v[i] = h[Beta2] * v[i] + h[Gain2] * g[i] * g[i];
    w[i] -= h.rate() * ratio(m[i], std::sqrt(v[i] + h[EpsilonInside]) + h[Epsilon]);
  }
}

/// The usual power is a square root, which has vector instructions.
template <bool IsRoot>
SHARDWRIGHT_IN_KERNEL float raised(float x, float power) {
  return IsRoot ? std::sqrt(x) : std::pow(x, power);
}

template <bool IsRoot>
SHARDWRIGHT_IN_KERNEL void adagrad_momentum(float* __restrict w, float* __restrict total, float* __restrict m,
                                            const float* __restrict g, int64_t width, const StepSettings& h) {
  for (int64_t i = 0; i < width; ++i) {
    total[i] = h[Beta2] * total[i] + h[Gain2] * g[i] * g[i];
    const float step = ratio(g[i], raised<IsRoot>(total[i] + h[Epsilon], h[Power]));
    m[i] = h[Beta1] * m[i] + step;
    w[i] -= h.rate() * (h[OfMomentum] * m[i] + h[OfStep] * step);
  }
}

template <bool IsRoot>
SHARDWRIGHT_IN_KERNEL void ftrl(float* __restrict w, float* __restrict total, float* __restrict z,
                                const float* __restrict g, int64_t width, const StepSettings& h) {
  for (int64_t i = 0; i < width; ++i) {
    const float square = g[i] * g[i];
    const float before = raised<IsRoot>(total[i], h[Power]), after = raised<IsRoot>(total[i] + square, h[Power]);
    // Where little is added, after - before would lose its digits.
    const float slight =
        IsRoot ? square / (after + before) : before * std::expm1(h[Power] * std::log1p(square / total[i]));
    z[i] += g[i] - (total[i] > square ? slight : after - before) * w[i] / h.rate();
    total[i] += square;
    const float weight = ratio(clamped(z[i], -h[L1], h[L1]) - z[i], (after + h[Beta]) / h.rate() + h[TwiceL2]);
    w[i] = after == 0 ? w[i] : weight;
  }
}

/// Of the row that `width` columns are a part of. Its gradient follows theirs, as parts that are all padded to `width`.
SHARDWRIGHT_IN_KERNEL float mean_square_of_parts(std::span<float> g, int64_t width, int64_t row_width,
                                                 const StepSettings& h) {
  const int64_t parts = std::ssize(g) / width - 1;
  float total = 0;
  for (int64_t part = 0; part < parts; ++part) {
    const std::span own = g.subspan((part + 1) * width, row_width / parts + (part < row_width % parts ? 1 : 0));
    for (float& x : own) x = clamped(x, h[LeastGradient], h[MostGradient]);
    total += sum_of_squares(own.data(), std::ssize(own));
  }
  return total / static_cast<float>(row_width);
}

/// It may overwrite `gradient`, which is as `GroupUpdate::update_rows` takes it.
SHARDWRIGHT_IN_KERNEL void update(OptimizerKind kind, const RowState& row, std::span<float> gradient, int64_t row_width,
                                  const StepSettings& h) {
  const auto [w, first, second, width] = row;
  float* g = gradient.data();
  if (h.adjusts_gradient) {
    const float least = h[LeastGradient], most = h[MostGradient], decay = h[WeightDecay];
    for (int64_t i = 0; i < width; ++i) g[i] = clamped(g[i], least, most) + decay * w[i];
  }
  const bool is_root = h[Power] == 0.5F;
  switch (kind) {
    case OptimizerKind::Sgd:
      sgd(w, g, width, h.rate());
      break;
    case OptimizerKind::SgdMomentum:
      sgd_momentum(w, first, g, width, h);
      break;
    case OptimizerKind::Adagrad:
      adagrad(w, first, g, width, h);
      break;
    case OptimizerKind::RowwiseAdagrad:
      rowwise_adagrad(w, *first, g, width,
                      std::ssize(gradient) > width ? mean_square_of_parts(gradient, width, row_width, h)
                                                   : sum_of_squares(g, width) / static_cast<float>(width),
                      h);
      break;
    case OptimizerKind::Adam:
      for (int64_t i = 0; i < width && h.shrinkage != 0; ++i) w[i] -= h.shrinkage * w[i];
      adam(w, first, second, g, width, h);
      break;
    case OptimizerKind::AdagradMomentum:
      is_root ? adagrad_momentum<true>(w, first, second, g, width, h)
              : adagrad_momentum<false>(w, first, second, g, width, h);
      break;
    case OptimizerKind::Ftrl:
      is_root ? ftrl<true>(w, first, second, g, width, h) : ftrl<false>(w, first, second, g, width, h);
      break;
    case OptimizerKind::Frozen:
      break;
  }
  if (h.clips_weight) {
    const float least = h[LeastWeight], most = h[MostWeight];
    for (int64_t i = 0; i < width; ++i) w[i] = clamped(w[i], least, most);
  }
}

}  // namespace row_rules
}  // namespace shardwright
