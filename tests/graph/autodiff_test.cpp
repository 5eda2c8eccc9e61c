#include "graph/autodiff.h"

#include <random>

#include "graph/loading/load.h"
#include "graph/reference/reference.h"
#include "tests/graph/finite_differences.h"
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

TEST(Autodiff, AgreesWithFiniteDifferencesOnRandomModels) {
  int nonzero = 0;
  for (std::uint64_t seed = 0; seed < 170; ++seed) {
    const Model model = load_model(random_case(seed).model, "m");
    SCOPED_TRACE(model.text);
    // The gradient passes through quantization as if it were not there.
    if (std::ranges::none_of(model.tables, [](const Table& table) { return table.quantization.has_value(); }))
      nonzero += expect_agreement(measure_slopes(model, seed, true));
  }
  EXPECT_GT(nonzero, 500);
}

}  // namespace
}  // namespace shardwright
