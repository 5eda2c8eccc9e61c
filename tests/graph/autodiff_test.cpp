#include "graph/autodiff.h"

#include <random>

#include "graph/load.h"
#include "graph/reference.h"
#include "runtime/input_uses.h"
#include "tests/helpers.h"
#include "tests/runtime/random_model.h"

namespace shardwright {
namespace {

TEST(Autodiff, TakesAnyCotangentAndSumsOverUses) {
  Graph graph;
  const TensorType pair{DType::Float32, fixed_dims({2})};
  const Expr x = argument(graph, pair), y = argument(graph, pair), unused = argument(graph, pair),
             cotangent = argument(graph, pair);
  const Expr a = x + y + x * y;
  const auto gradients = differentiate(graph, {{a.id, cotangent.id}}, {x.id, y.id, unused.id});
  EXPECT_FALSE(gradients[2]);
  Evaluation evaluation(graph);
  evaluation.bind(x.id, {{1, 1}});
  evaluation.bind(y.id, {{10, 10}});
  evaluation.bind(cotangent.id, {{1, -2}});
  evaluation.compute({*gradients[0], *gradients[1]});
  EXPECT_THAT(evaluation[*gradients[0]].values, ElementsAre(11, -22));
  EXPECT_THAT(evaluation[*gradients[1]].values, ElementsAre(2, -4));
}

TEST(Autodiff, ATablesGradientIsIdsAndRows) {
  const Model model = load_model(bags_model(2, 1, R"("rows": 1000000000, "dim": 3)"), "m");
  const Step step = make_step(model);
  const TensorType& type = step.graph[*step.table_gradients[0]].type;
  EXPECT_TRUE(type.sparse);
  EXPECT_EQ(type.shape(), (Sizes{1'000'000'000, 3}));
}

ReferenceBatch smooth_batch(const Model& model, std::mt19937_64& random) {
  std::uniform_real_distribution<double> uniform(0.3, 1.3);
  const std::vector<InputUse> uses = find_input_uses(model);
  ReferenceBatch batch{std::max<int64_t>(1, model.batch - 1), {}};
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const TensorType& type = model.graph[model.inputs[i].node].type;
    for (double& value : batch.inputs.emplace_back(type.elements())) {
      value = type.dtype == DType::Float32 ? uniform(random) * (random() % 4 == 0 ? -1 : 1)
                                           : static_cast<double>(random() % (uses[i].limit.value_or(1) + 1)) - 1;
    }
  }
  return batch;
}

/// Along a random direction for each parameter, on models that use every op.
TEST(Autodiff, AgreesWithFiniteDifferences) {
  int nonzero = 0;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const Model model = load_model(random_case(seed).model, "m");
    SCOPED_TRACE(model.text);
    std::mt19937_64 random(seed);
    std::uniform_real_distribution<double> uniform(-1, 1);
    const Step step = make_step(model);
    ReferenceState state = initial_state(model);
    for (auto& tensor : state) {
      for (double& value : tensor.second) value += 0.1 * uniform(random);  // Off the ties of constant initializers.
    }
    const ReferenceBatch batch = smooth_batch(model, random);
    const ReferenceGradients exact = reference_gradients(model, step, state, batch);
    const std::vector<const Parameter*> parameters = model.parameters();
    for (size_t p = 0; p < parameters.size(); ++p) {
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
      const double distance = 1e-7;
      EXPECT_NEAR((loss_at(distance) - loss_at(-distance)) / (2 * distance), slope,
                  1e-5 * std::abs(slope) + 1e-7 * std::max(1.0, std::abs(exact.loss)))
          << parameters[p]->name;
      nonzero += std::abs(slope) > 1e-4 ? 1 : 0;
    }
  }
  EXPECT_GT(nonzero, 500);
}

}  // namespace
}  // namespace shardwright
