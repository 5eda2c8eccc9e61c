// The reference evaluator judges everything else, so it is held to values that were worked out elsewhere.

#include "graph/reference/reference.h"

#include "graph/loading/load.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

using Numbers = std::vector<double>;

Numbers pool_fields(const std::string& combiner) {
  const Model model =
      load_model(R"({"format": 1, "batch": 1, "outputs": ["out"], "tables": {"t": {"rows": 7, "dim": 2}},
    "inputs": {"ids": {"dtype": "int32", "shape": ["batch", 5]}, "w": {"dtype": "float32", "shape": ["batch", 5]},
               "f": {"dtype": "int32", "shape": ["batch", 5]}},
    "nodes": [{"name": "out", "op": "multi_field_embedding", "table": "t", "inputs": ["ids", "w", "f"], "fields": 4,
               "combiner": ")" +
                     combiner + "\"}]}",
                 "m");
  const ReferenceState state = {{"t", {0, 0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6}}};
  return reference_outputs(model, state, {1, {{3, 4, 6, 0, 0}, {1, 2, -1, 0, 0}, {0, 1, 1, 0, 2}}})[0].values;
}

TEST(Reference, PoolsFields) {
  EXPECT_THAT(pool_fields("sum"), ElementsAre(3, -3, 2, -2, 0, 0, 0, 0));
  EXPECT_THAT(pool_fields("max"), ElementsAre(3, -3, 8, 6, 0, 0, 0, 0));
  EXPECT_THAT(pool_fields("mean"), Pointwise(DoubleNear(1e-12), Numbers{3, -3, 2.0 / 3, -2.0 / 3, 0, 0, 0, 0}));
  EXPECT_THAT(pool_fields("sqrtn"), Pointwise(DoubleNear(1e-6), Numbers{3, -3, 0.894427, -0.894427, 0, 0, 0, 0}));
}

/// A table of ones after steps on the ids [1], [0] and [2, 2], with the sum of the rows as the loss.
Numbers after_adam(const std::string& lazy) {
  const Model model = load_model(
      R"({"format": 1, "batch": 1, "loss": "loss", "inputs": {"ids": {"dtype": "int32", "shape": ["batch", 2]}},
    "tables": {"t": {"rows": 3, "dim": 1, "initializer": {"type": "constant", "value": 1}}},
    "nodes": [{"name": "e", "op": "embedding", "table": "t", "inputs": ["ids"]}, {"name": "loss", "op": "reduce_sum", "inputs": ["e"]}],
    "optimizer": {"type": "adam", "learning_rate": 0.1, "lazy": )" +
          lazy + "}}",
      "m");
  const Step step = make_step(model);
  ReferenceState state = initial_state(model);
  int64_t done = 0;
  for (const Numbers& ids : {Numbers{1, -1}, Numbers{-1, 0}, Numbers{2, 2}}) {
    state =
        reference_update(model.tables[0], state, reference_gradients(model, step, state, {1, {ids}}).rows[0], done++);
  }
  return state.at("t");
}

TEST(Reference, AdamMovesEveryRowUnlessItIsLazy) {
  EXPECT_THAT(after_adam("false"), Pointwise(DoubleNear(1e-6), Numbers{0.868065, 0.7811992, 0.9361191}));
  EXPECT_THAT(after_adam("true"), Pointwise(DoubleNear(1e-6), Numbers{0.9255866, 0.9, 0.9361191}));
}

TEST(Reference, FillerSamplesCountForNothing) {
  const Model model = load_model(R"({"format": 1, "batch": 3, "outputs": ["mean", "most"],
    "inputs": {"x": {"dtype": "float32", "shape": ["batch", 2]}},
    "nodes": [{"name": "flat", "op": "reshape", "inputs": ["x"], "shape": [-1]},
              {"name": "mean", "op": "reduce_mean", "inputs": ["flat"]}, {"name": "most", "op": "reduce_max", "inputs": ["x"], "axes": [0]}]})",
                                 "m");
  const std::vector<Array> outputs = reference_outputs(model, {}, {2, {{-1, -2, -6, -3, NAN, 99}}});
  EXPECT_THAT(outputs[0].values, ElementsAre(-3));
  EXPECT_THAT(outputs[1].values, ElementsAre(-1, -2));
}

}  // namespace
}  // namespace shardwright
