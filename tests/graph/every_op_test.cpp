// Every example in the op table: its gradients, its shardings, and its eager form. An op is tested by being listed.
#include <regex>
#include <set>

#include "graph/autodiff.h"
#include "graph/ops/primitive.h"
#include "runtime/random_data.h"
#include "strategies/dense/dense_choices.h"
#include "tests/compiling.h"
#include "tests/eager/helpers.h"
#include "tests/graph/finite_differences.h"
#include "tests/runtime/harness.h"
#include "tools/op_examples.h"

namespace shardwright {
namespace {

std::vector<const Layer*> all_layers() {
  std::vector<const Layer*> layers;
  for (const LayerFamily& family : layer_families()) {
    for (const Layer& layer : family.layers) layers.push_back(&layer);
  }
  return layers;
}

/// The example with a loss that is curved in each element of each result, and weighs it by its place.
Model trained_example(const Layer& layer, const std::string& example, int64_t copies = 1) {
  Json file = example_model(layer, example, copies);
  const Model plain = load_model(file.dump(), "m");
  for (const Output& output : plain.outputs) {
    const std::string name = fmt::format("probe{}", file["loss"].size());
    const auto add = [&](const char* part, const char* op, const Names& inputs, Json keys = Json::object()) {
      keys.update({{"name", name + part}, {"op", op}, {"inputs", inputs}});
      file["nodes"].push_back(keys);
      return name + part;
    };
    Sizes shape;
    for (const Dim& dim : plain.graph[output.node].type.dims)
      shape.push_back(dim.is_batch() ? 1 : std::max<int64_t>(dim.size, 1));
    const Json initializer = {{"type", "uniform"}, {"low", 0.2}, {"high", 1}};
    const std::string weights = add(".weights", "parameter", {}, {{"shape", shape}, {"initializer", initializer}});
    const std::string floats = add(".floats", "cast", {output.name}, {{"dtype", "float32"}});
    file["loss"][add("", "reduce_sum", {add(".curved", "sigmoid", {add(".weighed", "mul", {floats, weights})})})] = 1;
  }
  file["optimizer"] = {{"type", "sgd"}, {"learning_rate", 0.1}};
  return load_model(file.dump(), "m");
}

class EveryOp : public testing::TestWithParam<const Layer*> {
 protected:
  static const Layer& layer() { return *GetParam(); }
};

/// scripts/compare_builds.py reads what this records.
TEST(Fingerprints, AnOpAlwaysEmitsTheSame) {
  const auto fingerprint = [](const Layer& layer) {
    std::string texts;
    for (const std::string& example : layer.examples) {
      const Model model = trained_example(layer, example);
      const Step step = make_step(model);
      Plan plan = data_parallel_plan(step, parse_cluster("cpu:2", ""));
      plan.tables.assign(model.tables.size(), {.row_parts = 2, .devices = {0, 1}});
      for (const auto& [name, text] : compile_planned(model, step, std::move(plan)).stablehlo) texts += text;
    }
    return std::to_string(stable_hash(texts));
  };
  for (const Layer* layer : all_layers()) {
    const std::string first = fingerprint(*layer);
    EXPECT_EQ(fingerprint(*layer), first) << layer->name;
    RecordProperty(fmt::format("the op {}", layer->name), first);
  }
}

TEST_P(EveryOp, GradientAgreesWithFiniteDifferences) {
  ASSERT_FALSE(layer().examples.empty());
  for (const std::string& example : layer().examples) {
    SCOPED_TRACE(example);
    std::vector<Slope> slopes = measure_slopes(trained_example(layer(), example), 1, false);
    for (Slope& slope : slopes) {
      if (layer().name == "stop_gradient" && !slope.parameter.starts_with("probe")) slope.by_difference = 0;
    }
    ASSERT_FALSE(slopes.empty());
    expect_agreement(slopes);
  }
}

TEST_P(EveryOp, SecondDerivativeAgreesWithFiniteDifferences) {
  if (layer().has_attribute("table") || layer().name == "stop_gradient") GTEST_SKIP() << "it has no such derivative";
  for (const std::string& example : layer().examples) {
    SCOPED_TRACE(example);
    Model model = trained_example(layer(), example);
    std::vector<NodeId> parameters;
    for (const Parameter& parameter : model.dense) parameters.push_back(parameter.node);
    Expr squares = scalar(model.graph, 0);
    for (const auto id : differentiate(model.graph, {{*model.loss, scalar(model.graph, 1).id}}, parameters)) {
      if (!id) continue;
      const Expr gradient{&model.graph, *id};
      squares = squares + reduce(Op::ReduceSum, gradient * gradient, first_integers(gradient.rank()));
    }
    model.loss = squares.id;
    expect_agreement(measure_slopes(model, 2, false));
  }
}

/// In copy k of the example, each primitive takes its k-th strategy, so one program has them all.
void check_every_strategy(const Layer& layer, const std::string& example, const Mesh& mesh, int64_t devices) {
  const auto strategies_of = [&](const Model& model, const Step& step) {
    return list_strategies(model, step, mesh, {}, std::nullopt);
  };
  int64_t copies = 1;
  const Model one = trained_example(layer, example);
  for (const auto& choices : strategies_of(one, make_step(one)).lists) copies = std::max(copies, std::ssize(choices));

  const Model model = trained_example(layer, example, copies);
  const Step step = make_step(model);
  Plan plan = data_parallel_plan(step, parse_cluster(fmt::format("cpu:{}", devices), ""));
  plan.mesh = mesh;
  plan.dense = split_batch(step, mesh);
  plan.tables.assign(model.tables.size(), {.row_parts = devices, .devices = first_integers(devices)});
  const TieStrategies all = strategies_of(model, step);
  const std::regex in_a_copy(R"(^out(\d+))");
  for (size_t t = 0; t < all.size(); ++t) {
    if (std::smatch copy; std::regex_search(step.graph[step.ties[t].leader()].scope, copy, in_a_copy))
      decide(step.graph, step.ties[t], all[t][std::stoul(copy[1]) % all[t].size()], plan.dense);
  }

  Harness harness(compile_planned(model, step, std::move(plan)));
  const auto batch = [&](const std::string& program, int64_t samples) {
    Batch drawn = harness.batch(program);
    fill_randomly(model, samples, samples, RandomIds::Awkward, drawn);
    return drawn;
  };
  harness.step(batch("train", model.batch));
  harness.step(batch("train", model.batch - 2));
  harness.predict(batch("predict", model.batch - 1));
}

TEST_P(EveryOp, EveryShardingAgreesWithOneDevice) {
  for (const std::string& example : layer().examples) {
    SCOPED_TRACE(example);
    check_every_strategy(layer(), example, {{{"data", 2}}}, 2);
    if (case_count(0) > 0) check_every_strategy(layer(), example, {{{"data", 2}, {"model", 2}}}, 4);
  }
}

eager::Tensor uploaded(const TensorType& type, const std::vector<double>& values) {
  const auto as = [&]<typename T>(T /*kind*/) {
    return eager::Tensor(std::vector<T>(values.begin(), values.end()), type.shape());
  };
  if (type.dtype == DType::Float32) return as(0.0F);
  return type.dtype == DType::Bool ? as(false) : as(0);
}

TEST_P(EveryOp, RunsEagerlyAsInAModel) {
  for (const std::string& example : layer().examples) {
    SCOPED_TRACE(example);
    Json keys = Json::parse(example), file = example_model(layer(), example);
    const Model model = load_model(file.dump(), "m");
    ReferenceBatch batch{model.batch, {}};
    for (const Input& input : model.inputs) {
      const TensorType& type = model.graph[input.node].type;
      std::vector<double>& values = batch.inputs.emplace_back();
      for (int64_t i = 0; i < type.elements(); ++i) {
        const auto place = static_cast<double>(type.dtype == DType::Float32 ? i * 5 % 16 : i % 3 % 2);
        values.push_back(type.dtype == DType::Float32 ? (place + 0.5) / 16 : place);
      }
    }
    const ReferenceState state = initial_state(model);

    eager::Tensors inputs;
    for (const Table& table : model.tables) inputs.push_back(eager::Variable::declare(table.name, table.shape));
    for (const Json& input : keys.value("inputs", Json::array())) {
      if (input.is_string()) {
        const Model part = load_model(file.dump(), "m", {.outputs = {input}});
        inputs.push_back(
            uploaded(part.graph[part.outputs[0].node].type, reference_outputs(part, state, batch)[0].values));
      } else {
        inputs.push_back(input.is_number_float() ? eager::Tensor(input.get<float>()) : eager::Tensor(input.get<int>()));
      }
    }
    keys.erase("inputs");
    keys.erase("table");

    const eager::Module module("out0", layer().name, eager::attrs_of(keys));
    // Only a model knows its batch without being given a tensor that has it.
    if (inputs.empty() && (layer().name == "sample_count" || model.graph[model.outputs[0].node].type.has_batch())) {
      EXPECT_THROW(module.results(inputs), Error);
      continue;
    }
    const eager::Tensors results = module.results(inputs);
    const std::vector<Array> expected = reference_outputs(model, state, batch);
    ASSERT_EQ(results.size(), expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorType& type = model.graph[model.outputs[i].node].type;
      EXPECT_EQ(results[i].shape(), type.shape());
      EXPECT_EQ(static_cast<DType>(results[i].type()), type.dtype);
      eager::expect_close(results[i], expected[i].values);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Table, EveryOp, testing::ValuesIn(all_layers()),
                         [](const auto& op) { return op.param->name; });

/// The tests above prove only as much as the examples reach.
TEST(OpExamples, ReachEveryPrimitiveOfAModel) {
  // These serve eager optimizers, clip_norm and metrics alone.
  std::set<Op> seen = {Op::RowIds, Op::RowValues, Op::Ranks, Op::SetRows, Op::RowSquares, Op::CountRows};
  for (const Layer* layer : all_layers()) {
    for (const std::string& example : layer->examples) {
      const Model model = trained_example(*layer, example, 2);
      const Step step = make_step(model);
      for (const NodeId id : step.nodes) seen.insert(step.graph[id].op);
      for (const NodeId id : model.graph.needed_for(model.output_nodes())) seen.insert(model.graph[id].op);
    }
  }
  for (const Primitive& entry : primitives()) EXPECT_TRUE(seen.contains(entry.op)) << entry.name;
}

}  // namespace
}  // namespace shardwright
