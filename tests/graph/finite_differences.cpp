#include "tests/graph/finite_differences.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "graph/analysis/input_uses.h"
#include "graph/reference/reference.h"

namespace shardwright {
namespace {

constexpr double kDistance = 1e-7;

ReferenceBatch smooth_batch(const Model& model, std::mt19937_64& random, bool signs) {
  std::uniform_real_distribution<double> uniform(0.3, 1.3);
  const std::vector<InputUse> uses = find_input_uses(model);
  ReferenceBatch batch{std::max<int64_t>(1, model.batch - 1), {}};
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const TensorType& type = model.graph[model.inputs[i].node].type;
    for (double& value : batch.inputs.emplace_back(type.elements())) {
      value = type.dtype == DType::Float32 ? uniform(random) * (signs && random() % 4 == 0 ? -1 : 1)
                                           : static_cast<double>(random() % (uses[i].limit.value_or(3) + 1)) - 1;
    }
  }
  return batch;
}

}  // namespace

std::vector<Slope> measure_slopes(const Model& model, std::uint64_t seed, bool negative_inputs) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  const Step step = make_step(model);
  ReferenceState state = initial_state(model);
  for (auto& tensor : state) {
    for (double& value : tensor.second) value += 0.1 * uniform(random);  // Off the ties of constant initializers.
  }
  const ReferenceBatch batch = smooth_batch(model, random, negative_inputs);
  const ReferenceGradients exact = reference_gradients(model, step, state, batch);

  std::vector<Slope> slopes;
  const std::vector<const Parameter*> parameters = model.parameters();
  for (size_t p = 0; p < parameters.size(); ++p) {
    if (!parameters[p]->learns()) continue;
    const int64_t width = parameters[p]->width();
    std::vector<double> direction(product(parameters[p]->shape));
    for (double& value : direction) value = uniform(random);
    double slope = 0;
    const Array& gradient = exact.rows[p];
    for (int64_t i = 0; i < std::ssize(gradient.values); ++i)
      slope += gradient.values[i] * direction[gradient.ids[i / width] * width + i % width];

    const auto loss_at = [&](double distance) {
      ReferenceState moved = state;
      for (size_t i = 0; i < direction.size(); ++i) moved.at(parameters[p]->name)[i] += distance * direction[i];
      return reference_gradients(model, step, moved, batch).loss;
    };
    slopes.push_back({parameters[p]->name, slope, (loss_at(kDistance) - loss_at(-kDistance)) / (2 * kDistance),
                      1e-5 * std::abs(slope) + 1e-7 * std::max(1.0, std::abs(exact.loss))});
  }
  return slopes;
}

int expect_agreement(const std::vector<Slope>& slopes) {
  int nonzero = 0;
  for (const Slope& slope : slopes) {
    EXPECT_NEAR(slope.by_difference, slope.by_gradient, slope.tolerance) << slope.parameter;
    nonzero += std::abs(slope.by_gradient) > 1e-4 ? 1 : 0;
  }
  return nonzero;
}

}  // namespace shardwright
