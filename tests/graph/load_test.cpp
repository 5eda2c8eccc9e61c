#include "graph/load.h"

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
