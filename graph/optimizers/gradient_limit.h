// How large a gradient may be. A step that has a larger one changes nothing, since its update could overflow float32.
//
// A dense parameter's limit is on each element. A row's gradient is known only to its owner, and only in the middle of
// the update, so the tables share the least of their limits, which is on the sum of the magnitudes of all their terms.
#pragma once

#include <algorithm>

#include "graph/optimizers/optimizer.h"

namespace shardwright {

/// Of a gradient times its learning rate, or times 1 if that is more. Both leave room for hundreds of such steps.
inline constexpr double kLargestChange = 1e36;
/// Of a gradient whose square goes into a slot.
inline constexpr double kLargestSquared = 1e18;

/// `given_rate` counts where the learning rate is an input.
inline double gradient_limit(const Optimizer& optimizer, double given_rate = 0) {
  double rate = std::max({1.0, given_rate, optimizer.learning_rate.constant});
  for (const auto& [step, scheduled] : optimizer.learning_rate.schedule) rate = std::max(rate, scheduled);
  const bool has_momentum = optimizer.kind == OptimizerKind::SgdMomentum;
  if (has_momentum) rate /= 1 - optimizer.beta1;
  const bool is_clipped = std::max(-optimizer.clip_gradient.low, optimizer.clip_gradient.high) < kLargestSquared;
  const bool is_squared = optimizer.kind != OptimizerKind::Sgd && !has_momentum && !is_clipped;
  return std::min(kLargestChange / rate, is_squared ? kLargestSquared : kLargestChange);
}

}  // namespace shardwright
