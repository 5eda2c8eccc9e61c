#include "graph/loading/load.h"

#include "graph/loading/warnings.h"
#include "support/json.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

/// The inputs are x [batch, 3, 4], y [batch] and the integers n [batch]. The output is the node "out".
Model load_nodes(const std::string& nodes, int batch = 6) {
  return load_model(R"({"format": 1, "batch": )" + std::to_string(batch) + R"(, "outputs": ["out"],
    "inputs": {"x": {"dtype": "float32", "shape": ["batch", 3, 4]}, "y": {"dtype": "float32", "shape": ["batch"]},
               "n": {"dtype": "int32", "shape": ["batch"]}}, "nodes": [)" +
                        nodes + "]}",
                    "m");
}

TensorType output_type(const std::string& nodes, int batch = 6) {
  const Model model = load_nodes(nodes, batch);
  return model.graph[model.outputs[0].node].type;
}

std::string reshaped(const std::string& shape, int batch = 6) {
  return to_string(
      output_type(R"({"name": "out", "op": "reshape", "inputs": ["x"], "shape": )" + shape + "}", batch).dims);
}

TEST(Load, TheBatchIsFollowedThroughReshapes) {
  EXPECT_EQ(reshaped(R"(["batch", -1])"), "[batch, 12]");
  EXPECT_EQ(reshaped("[-1, 4]"), "[batch*3, 4]");
  EXPECT_EQ(reshaped("[6, 12]"), "[batch, 12]");
  EXPECT_EQ(reshaped(R"([1, "batch", 12])"), "[1, batch, 12]");
  EXPECT_EQ(reshaped(R"([1, "batch", 12])", 1), "[1, batch, 12]");
}

TEST(Load, ReshapesMayNotMixSamples) {
  for (const char* shape : {"[3, 24]", R"([12, "batch"])", R"([6, "batch", 2])"}) {
    EXPECT_THAT(refusal([&] { reshaped(shape); }), HasSubstr("mix the samples"));
  }
}

TEST(Load, TheBatchNeverMeetsAnAxisThatHappensToHaveItsSize) {
  EXPECT_THAT(refusal([] { load_nodes(R"({"name": "out", "op": "add", "inputs": ["x", "y"]})", 4); }),
              AllOf(HasSubstr("nodes[0] \"out\""), HasSubstr("[batch, 3, 4] and [batch]")));
}

TEST(Load, SamplesAreNotPairedByAccident) {
  const auto with = [](const std::string& op, const std::string& inputs, const std::string& more = "") {
    return fmt::format(R"({{"name": "column", "op": "reshape", "inputs": ["y"], "shape": ["batch", 1]}},
                          {{"name": "row", "op": "reshape", "inputs": ["y"], "shape": [1, "batch"]}},
                          {{"name": "vector", "op": "slice", "inputs": ["x"], "index": ":, :, 0"}},
                          {{"name": "out", "op": "{}", "inputs": [{}]{}}})",
                       op, inputs, more);
  };
  for (const int batch : {1, 3}) {
    const auto refused = [&](const std::string& nodes) {
      return refusal([&] { refuse_doubts(load_nodes(nodes, batch), "m"); });
    };
    for (const char* op : {"add", "sub", "mul", "div", "pow", "maximum", "less", "equal", "logical_and", "logical_or"})
      EXPECT_THAT(refused(with(op, R"("column", "y")")), HasSubstr("pair each sample with every other")) << op;
    EXPECT_THAT(refused(with("select", R"("n", "column", 0)")), HasSubstr("[batch, batch]"));
    EXPECT_THAT(refused(with("matmul", R"("vector", "x")")), HasSubstr("[batch, batch, 4]"));
    EXPECT_THAT(refused(with("take", R"("vector", "n")", R"(, "axis": 1)")), HasSubstr("every sample"));
    EXPECT_EQ(to_string(output_type(with("sub", R"("column", "row")"), batch).dims), "[batch, batch]");
    EXPECT_EQ(to_string(output_type(with("matmul", R"("column", "row")"), batch).dims), "[batch, batch]");
  }
}

TEST(Load, WhatHasNoEffectIsNamed) {
  const auto warnings = [](const std::string& changes, std::optional<Mode> mode = {}) {
    Json file = Json::parse(bags_model(4, 2, R"("rows": 5, "dim": 4)"));
    file.merge_patch(Json::parse(changes));
    file["nodes"].push_back({{"name", "sum"}, {"op", "reduce_sum"}, {"inputs", {"e0"}}});
    file["nodes"].push_back({{"name", "count"}, {"op", "reduce_sum"}, {"inputs", {"ids0"}}});
    return find_warnings(load_model(one_line(file), "m", {.mode = mode}));
  };
  EXPECT_THAT(warnings("{}"), ElementsAre());
  EXPECT_THAT(warnings(R"({"tables": {"spare": {"rows": 1, "dim": 1}}})"),
              ElementsAre(HasSubstr("no node reads the table \"spare\"")));
  EXPECT_THAT(warnings(R"({"inputs": {"spare": {"dtype": "int32", "shape": ["batch"]}}})"),
              ElementsAre(HasSubstr("no node reads the input \"spare\"")));
  EXPECT_THAT(warnings(R"({"vocabularies": {"spare": {"size": 9}}})"), ElementsAre(HasSubstr("vocabulary \"spare\"")));
  EXPECT_THAT(warnings(R"({"loss": "sum"})"), ElementsAre(HasSubstr("no gradient for the parameter \"t1\"")));
  EXPECT_THAT(warnings(R"({"loss": "count"})"), ElementsAre(HasSubstr("the parameters \"t0\" and \"t1\"")));
  EXPECT_THAT(warnings(R"({"tables": {"t{i}": {"frozen": true}}})"), ElementsAre(HasSubstr("changes nothing")));
  EXPECT_THAT(warnings(R"({"loss": "sum"})", Mode::Predict), ElementsAre());
}

TEST(Load, IntegersArePromoted) {
  EXPECT_EQ(output_type(R"({"name": "out", "op": "mul", "inputs": ["n", "n"]})").dtype, DType::Int32);
  EXPECT_EQ(output_type(R"({"name": "out", "op": "div", "inputs": ["n", "n"]})").dtype, DType::Float32);
  EXPECT_EQ(output_type(R"({"name": "out", "op": "add", "inputs": ["n", "y"]})").dtype, DType::Float32);
}

TEST(Load, ANodeMayShareWithOneThatUsesIt) {
  const Model model = load_nodes(R"({"name": "out", "op": "linear", "inputs": ["first"], "units": 4},
                                    {"name": "first", "op": "linear", "inputs": ["x"], "share": "out"})");
  ASSERT_EQ(model.dense.size(), 2);
  EXPECT_EQ(model.dense[0].name, "out.weight");
  EXPECT_EQ(model.dense[1].name, "out.bias");
}

TEST(Load, EachCopyOfACountedNodeInheritsFromItsOwnOwner) {
  const TensorType type = output_type(R"({"name": "b0", "op": "linear", "inputs": ["x"], "units": 2},
                                         {"name": "b1", "op": "linear", "inputs": ["x"], "units": 5},
                                         {"name": "l{i}", "count": 2, "op": "linear", "inputs": ["x"], "share": "b{i}"},
                                         {"name": "out", "op": "concat", "inputs": ["l{i}"], "axis": -1})");
  EXPECT_EQ(to_string(type.dims), "[batch, 3, 7]");
}

TEST(Load, TwoParametersOfOneNameAreRefused) {
  EXPECT_THAT(refusal([] {
                load_nodes(R"({"name": "out", "op": "mlp", "inputs": ["x"], "widths": [2]},
                              {"name": "out.0", "op": "linear", "inputs": ["x"], "units": 2})");
              }),
              HasSubstr("\"out.0.weight\""));
}

TEST(Load, ALongChainDoesNotOverflowTheStack) {
  std::string nodes = R"({"name": "out", "op": "add", "inputs": ["y", "c0"]})";
  const int length = 50'000;
  for (int i = 0; i < length; ++i) {
    nodes += fmt::format(R"(, {{"name": "c{}", "op": "add", "inputs": ["y", "{}"]}})", i,
                         i + 1 < length ? fmt::format("c{}", i + 1) : "y");
  }
  EXPECT_GT(load_nodes(nodes).graph.size(), length);
}

TEST(Load, TheFilledInTextLoadsAsItself) {
  const Model model = load_model(bags_model(4, 3, R"("rows": 5, "dim": 4)", 2, "ADAM"), "m");
  EXPECT_THAT(model.text, AllOf(HasSubstr("\"beta2\": 0.999"), HasSubstr("\"stddev\": 0.5"), HasSubstr("\"adam\""),
                                HasSubstr("t{i}")));
  EXPECT_EQ(load_model(model.text, "m").text, model.text);
}

}  // namespace
}  // namespace shardwright
