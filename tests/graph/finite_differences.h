// A model's gradients against its loss at nearby points, in the reference evaluator's double precision.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/model.h"

namespace shardwright {

/// The loss's slope along a random direction in one parameter.
struct Slope {
  std::string parameter;
  double by_gradient;
  double by_difference;
  double tolerance;
};

/// For each parameter that learns, at random values and on a random batch whose last sample is filler.
std::vector<Slope> measure_slopes(const Model& model, std::uint64_t seed, bool negative_inputs);

/// Returns how many are clearly not 0.
int expect_agreement(const std::vector<Slope>& slopes);

}  // namespace shardwright
