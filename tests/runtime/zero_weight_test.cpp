// A learned weight of exactly 0 has a gradient, and its entry is padding in all else. `padding_idx` is made of
// such weights, and of a lookup that touches no row.

#include "support/json.h"
#include "tests/compiling.h"
#include "tests/eager/helpers.h"
#include "tests/helpers.h"
#include "tests/runtime/harness.h"

namespace shardwright {
namespace {

/// One lookup for each of `lookups`, all with the weights `learned + given`. Decay shows which rows are touched.
std::string with_learned_weights(const std::vector<std::string>& lookups) {
  Json model = Json::parse(R"({"format": 1, "batch": 2,
    "inputs": {"ids": {"dtype": "int32", "shape": ["batch", 3]}, "given": {"dtype": "float32", "shape": ["batch", 3]},
               "fields": {"dtype": "int32", "shape": ["batch", 3]}},
    "tables": {"t": {"rows": 8, "dim": 3}},
    "nodes": [{"name": "learned", "op": "parameter", "shape": [3], "initializer": {"type": "constant", "value": 0}},
              {"name": "weights", "op": "add", "inputs": ["given", "learned"]}],
    "optimizer": {"type": "sgd", "learning_rate": 0.1, "weight_decay": 0.5}})");
  for (size_t i = 0; i < lookups.size(); ++i) {
    const std::string name = fmt::format("e{}", i);
    Json node = {{"name", name}, {"op", "embedding_bag"}, {"table", "t"}, {"inputs", {"ids", "weights"}}};
    node.update(Json::parse(lookups[i]));
    if (node.contains("fields")) node["inputs"].push_back("fields");
    model["nodes"].push_back(node);
    model["nodes"].push_back({{"name", name + "_sum"}, {"op", "reduce_sum"}, {"inputs", {name}}});
    model["loss"][name + "_sum"] = 1;
  }
  return pretty(model);
}

TEST(ZeroWeight, TheReferenceGivesTheGradientNextToZero) {
  for (const char* lookup :
       {R"({"combiner": "sum", "max_norm": 0.1})", R"({"combiner": "mean"})", R"({"combiner": "sqrtn"})",
        R"({"combiner": "max"})", R"({"op": "embedding"})", R"({"op": "embedding", "max_length": 2})",
        R"({"op": "multi_field_embedding", "combiner": "sum", "fields": 2})"}) {
    const Model model = load_model(with_learned_weights({lookup}), "m");
    const Step step = make_step(model);
    ReferenceState state = initial_state(model);
    std::ranges::copy(std::vector{-1.0, 2.0, -3.0, 4.0, 5.0, 6.0}, state.at("t").begin() + 3);
    const auto at = [&](double weight) {
      return reference_gradients(model, step, state,
                                 {1, {{1, 2, 99, 0, 0, 0}, {2, weight, 0, 0, 0, 0}, {0, 1, 0, 0, 0, 0}}});
    };
    const ReferenceGradients zero = at(0);
    const double beside = (at(1e-9).rows[1].values[1] + at(-1e-9).rows[1].values[1]) / 2;
    EXPECT_GT(std::abs(beside), 0.1) << lookup;
    EXPECT_THAT(zero.rows[1].values, ElementsAre(testing::_, DoubleNear(beside, 1e-6), 0)) << lookup;
    EXPECT_THAT(zero.rows[0].ids, ElementsAre(1)) << lookup;
    EXPECT_EQ(zero.out_of_range, 0) << lookup;
  }
}

TEST(ZeroWeight, EagerTensorsLearnFromIt) {
  using eager::Tensor;
  const eager::ValueAndGrad found = eager::value_and_grad(
      [](const eager::Tensors& in) {
        const Tensor ids(std::vector{0, 1, 2, -1, 99}, {1, 5});
        return reduce_sum(eager::op("embedding_bag", {in[0], ids, in[1]}, {{"combiner", "sum"}}));
      },
      {Tensor(std::vector<float>{1, 2, 3}, {3, 1}), Tensor(std::vector<float>{0, 2, 0, 0, 0}, {1, 5})});
  EXPECT_THAT(found.gradients[0].ids().values<int>(), ElementsAre(-1, 1, -1, -1, -1));
  EXPECT_THAT(found.gradients[1].values(), ElementsAre(1, 2, 3, 0, 0));
}

TEST(ZeroWeight, EagerTensorsReadThePaddingRowAndGiveItNoGradient) {
  using eager::Tensor;
  const eager::ValueAndGrad found = eager::value_and_grad(
      [](const eager::Tensors& in) {
        const Tensor ids(std::vector{0, 2, -1, 0}, {2, 2});
        return reduce_sum(eager::op("embedding", {in[0], ids}, {{"padding_idx", 0}}));
      },
      {Tensor(std::vector<float>{1, 20, 300}, {3, 1})});
  EXPECT_THAT(found.value.values(), ElementsAre(302));
  EXPECT_THAT(found.gradients[0].ids().values<int>(), ElementsAre(-1, 2, -1, -1));
}

class ZeroWeightUnder : public testing::TestWithParam<Placement> {};

TEST_P(ZeroWeightUnder, DevicesMatchTheReference) {
  const std::string model =
      with_learned_weights({R"({"combiner": "max"})", R"({"op": "embedding", "max_length": 1})",
                            R"({"op": "multi_field_embedding", "combiner": "mean", "fields": 2})"});
  for (const Cluster& cluster : {parse_cluster("cpu:2", ""), exchanging_cpus(2)}) {
    Harness harness(placed(model, cluster, {GetParam()}));
    Batch batch = harness.batch();
    batch.samples = 2;
    // Row 1 counts in one sample and not in the other, rows 2, 5 and 6 in none, and the second bag has only zeros.
    const std::vector<std::vector<double>> columns = {{2, 1, 5, 1, 6, 99}, {0, -2, 0, 0, 0, 0}, {0, 0, 1, 1, 1, 0}};
    for (int64_t input = 0; input < 3; ++input) {
      for (int64_t k = 0; k < 6; ++k) batch.set(input, k / 3, k % 3, columns[input][k]);
    }
    EXPECT_EQ(harness.step(batch).counters.out_of_range, 0);
  }
}

TEST_P(ZeroWeightUnder, NoExchangeTouchesThePaddingRow) {
  const std::string model = with_learned_weights({R"({"op": "embedding", "inputs": ["ids"], "padding_idx": 1})"});
  Harness harness(placed(model, exchanging_cpus(2), {GetParam()}));
  Batch batch = harness.batch();
  batch.samples = 2;
  const std::vector<double> ids = {1, 1, 5, 2, -1, 1};
  for (int64_t k = 0; k < 6; ++k) batch.set(0, k / 3, k % 3, ids[k]);
  harness.step(batch);
}

INSTANTIATE_TEST_SUITE_P(Exchanges, ZeroWeightUnder,
                         testing::Values(Placement{.row_parts = 2},
                                         Placement{.column_parts = 2, .exchange = Exchange::Pool},
                                         Placement{.exchange = Exchange::AllReduce}));

}  // namespace
}  // namespace shardwright
