// Any plan gives the one-device result: random models under random legal plans, on XLA, against the reference.

#include <cmath>
#include <map>
#include <random>

#include "codegen/decisions.h"
#include "graph/analysis/input_uses.h"
#include "parallel/plan/first_layer.h"
#include "runtime/random_data.h"
#include "support/json.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/harness.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

constexpr int kUsualCases = 16;
/// For the sweeps that vary one thing of the first.
constexpr int kFewerCases = 8;
/// `make test-full` runs these, and more.
constexpr int kCoveringCases = 80;

enum class Ids { Mixed, OnOneOwner, AllTheSame, AtTheEdges, SomeOutOfRange, AllPadding };

void reshape_ids(const Model& model, Ids ids, std::mt19937_64& random, Batch& batch) {
  const std::vector<InputUse> uses = find_input_uses(model);
  for (const int64_t input : batch.inputs()) {
    if (!uses[input].limit || (!uses[input].is_id && ids != Ids::SomeOutOfRange)) continue;
    const int64_t limit = uses[input].keys.value_or(*uses[input].limit);
    for (int64_t i = 0; i < batch.samples * batch.width(input); ++i) {
      if (uses[input].keys && ids == Ids::Mixed) continue;
      int64_t id = batch.integer(input, i / batch.width(input), i % batch.width(input)) % kExactInteger;
      const auto near = static_cast<int64_t>(random() % std::min<int64_t>(limit, 9));
      if (ids == Ids::OnOneOwner) id -= id % 120;  // A multiple of every number of row parts.
      if (ids == Ids::AllTheSame) id = limit - 1;
      if (ids == Ids::AtTheEdges) id = random() % 2 == 0 ? near : limit - 1 - near;
      if (ids == Ids::AllPadding) id = -1;
      if (ids == Ids::SomeOutOfRange && random() % 3 == 0) {
        // The last would be in range again if it were cut to 32 bits.
        id = Sizes{limit, -2, kInt32Max, -kInt32Max - 1,
                   batch.dtype(input) == DType::Int64 ? int64_t{1} << 32 : limit + 1}[random() % 5];
      }
      batch.set(input, i / batch.width(input), i % batch.width(input), static_cast<double>(id));
    }
  }
}

/// The weight of an entry whose id is -1 may be anything.
void poison_padded_weights(const Model& model, Batch& batch) {
  for (const NodeId id : model.forward_nodes()) {
    const Node& node = model.graph[id];
    if (node.op != Op::Lookup || !node.get<attributes::Lookup>().weighted) continue;
    const int64_t ids = plain_input(model, node.inputs[1]).value_or(-1);
    const int64_t weights = plain_input(model, node.inputs[2]).value_or(-1);
    if (ids < 0 || weights < 0) continue;
    for (int64_t sample = 0; sample < batch.samples; ++sample) {
      for (int64_t column = 0; column < batch.width(ids); ++column) {
        if (batch.get(ids, sample, column) == -1) batch.set(weights, sample, column, NAN);
      }
    }
  }
}

/// `more_steps` of mixed ids come first.
void expect_the_reference(int seed, Compilation compilation, int more_steps = 0) {
  SCOPED_TRACE(fmt::format("{} lanes\n{}{}", compilation.layout().lanes, compilation.model.text,
                           pretty(decisions_json(compilation))));
  Harness harness(std::move(compilation));
  const Model& model = harness.compilation().model;
  std::mt19937_64 random(seed);
  const auto draw = [&](const std::string& program, Ids ids) {
    Batch batch = harness.batch(program);
    const int64_t samples = random() % 2 == 0 ? model.batch : 1 + static_cast<int64_t>(random() % model.batch);
    fill_randomly(model, static_cast<int64_t>(random() % 1000), samples, RandomIds::Awkward, batch);
    reshape_ids(model, ids, random, batch);
    poison_padded_weights(model, batch);
    return batch;
  };
  std::vector<Ids> all(more_steps + 1, Ids::Mixed);
  all.insert(all.end(), {Ids::OnOneOwner, Ids::SomeOutOfRange, Ids::AllPadding, Ids::AllTheSame, Ids::AtTheEdges});
  for (const Ids ids : all) {
    harness.step(draw("train", ids));
    if (harness.has_overflowed()) GTEST_SKIP() << "training has diverged past float32";
  }
  harness.predict(draw("predict", Ids::SomeOutOfRange));
}

class RandomPlan : public testing::TestWithParam<int> {};
TEST_P(RandomPlan, MatchesTheReference) { expect_the_reference(GetParam(), random_compilation(GetParam())); }
INSTANTIATE_TEST_SUITE_P(Seeds, RandomPlan, testing::Range(0, case_count(kUsualCases)));

class RandomPlanForAnNpu : public testing::TestWithParam<int> {};
TEST_P(RandomPlanForAnNpu, MatchesTheReference) {
  const Chip chip = built_in_chip(GetParam() % 2 == 0 ? "trainium2" : "ascend910b", "");
  expect_the_reference(GetParam(), random_compilation(GetParam(), chip.refuses));
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomPlanForAnNpu, testing::Range(0, case_count(kFewerCases) / 4));

class RandomPlanForGpus : public testing::TestWithParam<int> {};
TEST_P(RandomPlanForGpus, MatchesTheReferenceAndHasNoScatterThatCouldCollide) {
  const Compilation compilation = random_gpu_compilation(GetParam());
  for (const auto& [name, text] : compilation.stablehlo) {
    const auto count = [&](std::string_view part) {
      int64_t found = 0;
      for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
      return found;
    };
    EXPECT_EQ(count("\"stablehlo.scatter\""), count("unique_indices = true")) << name;
  }
  expect_the_reference(GetParam(), compilation);
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomPlanForGpus, testing::Range(0, case_count(kFewerCases) / 3));

class RandomPlanWithSavings : public testing::TestWithParam<int> {};
TEST_P(RandomPlanWithSavings, MatchesTheReference) {
  const Refusals refuses = GetParam() % 7 == 6 ? built_in_chip("trainium2", "").refuses : Refusals{};
  expect_the_reference(GetParam(), with_random_savings(random_compilation(GetParam(), refuses), GetParam()));
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomPlanWithSavings, testing::Range(0, case_count(kFewerCases) / 2));

class RandomIndexedPlan : public testing::TestWithParam<int> {};
TEST_P(RandomIndexedPlan, MatchesTheReference) {
  expect_the_reference(GetParam(), random_indexed_compilation(GetParam()), 8);
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomIndexedPlan, testing::Range(0, case_count(kFewerCases) / 2));

/// A profile may list any of them.
class RandomPlanWithOneRefusal : public testing::TestWithParam<int> {};
TEST_P(RandomPlanWithOneRefusal, MatchesTheReference) {
  Refusals refuses;
  refuses.*kRefusalNames.at(GetParam() % kRefusalNames.size()).flag = true;
  expect_the_reference(GetParam(), random_compilation(GetParam(), refuses));
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomPlanWithOneRefusal, testing::Range(1, 1 + case_count(kUsualCases) / 12));

/// Every other case has limits that its batches pass.
class RandomPlanOnSparseCore : public testing::TestWithParam<int> {};
TEST_P(RandomPlanOnSparseCore, MatchesTheReference) {
  const Compilation compilation = random_compilation(GetParam(), {}, true);
  expect_the_reference(GetParam(), GetParam() % 2 == 0 ? compilation : limited_to(compilation, {3, 1}));
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomPlanOnSparseCore, testing::Range(0, case_count(kFewerCases) / 2));

TEST(RandomCases, ARowWhoseNormIsJustMaxNormIsNotClipped) {
  const std::string text = R"({"format": 1, "batch": 2,
    "inputs": {"ids": {"dtype": "int32", "shape": ["batch", 1]}},
    "tables": {"t": {"rows": 1, "dim": 1, "initializer": {"type": "constant", "value": -1},
                     "quantization": {"buckets": 7, "lower": -0.6, "upper": 0.9}}},
    "nodes": [{"name": "rows", "op": "embedding", "table": "t", "inputs": ["ids"], "max_norm": 0.6},
              {"name": "loss", "op": "reduce_sum", "inputs": ["rows"]}],
    "outputs": ["rows"], "loss": "loss", "optimizer": {"type": "sgd", "learning_rate": 0.1}})";
  Harness harness(searched(text, parse_cluster("cpu:1", "")));
  Batch batch = harness.batch();
  batch.samples = 1;
  batch.set(0, 0, 0, 0);
  harness.step(batch);
}

/// In one step of each, the samples' gradients cancel, to 1/500 of their size and to nothing.
TEST(RandomCases, RoundingThatIsLeftOfAGradientIsNoFault) {
  expect_the_reference(297, random_compilation(297));
  expect_the_reference(20, random_gpu_compilation(20));
}

TEST(RandomCases, CoverSparseCore) {
  std::map<std::string, int> seen;
  for (int seed = 0; seed < kCoveringCases; ++seed) {
    const Compilation compilation = random_compilation(seed, {}, true);
    for (const Port& port : compilation.partitioned.step().program.arguments) {
      if (!port.staging || port.index > 0) continue;
      const SparseCoreStack& stack = stack_of(port);
      const Table& first = compilation.model.tables[stack.lookups[0].settings.table];
      for (const auto kind :
           {OptimizerKind::Sgd, OptimizerKind::Adagrad, OptimizerKind::AdagradMomentum, OptimizerKind::Adam,
            OptimizerKind::Ftrl, OptimizerKind::Frozen, OptimizerKind::SgdMomentum})
        seen[fmt::format("optimizer {}", static_cast<int>(kind))] += first.optimizer.kind == kind;
      seen["samples that the cores do not divide"] += stack.local_batch % stack.cores != 0;
      seen["beside another exchange"] += compilation.layout().groups.size() > 1;
      for (const StackedLookup& lookup : stack.lookups) {
        seen["stacked tables"] += lookup.first_row > 0;
        seen["a weighted mean"] += lookup.weights && lookup.settings.combiner == Combiner::Mean;
        seen["fields"] += lookup.fields.has_value();
        seen["a sequence"] += lookup.settings.pooling == Pooling::Sequence;
      }
    }
  }
  ASSERT_FALSE(seen.empty());
  for (const auto& [what, count] : seen) EXPECT_GE(count, 3) << what;
}

void count_dense_cases(const Compilation& compilation, std::map<std::string, int>& seen) {
  const Graph& graph = compilation.step.graph;
  const Plan& plan = compilation.plan();
  if (compilation.devices() == 1) return;
  const auto sharding = [&](NodeId id) { return shard_node(graph, graph[id], plan.dense[id], plan.mesh); };
  const auto is_pending = [&](NodeId id) { return plan.mesh.size(sharding(id).result.pending) > 1; };
  std::map<std::string, bool> has = {
      {"a mesh of two axes", plan.mesh.axes.size() == 2},
      {"a layer at the owners", layer_at_owners(compilation.step, plan.dense).has_value()}};
  for (const NodeId id : compilation.model.forward_nodes()) {
    const Node& node = graph[id];
    const Sizes& axes = plan.dense[id].axes;
    has["a bias after a matmul split on its inner dimension"] |=
        node.op == Op::Add && graph[node.inputs[0]].op == Op::Einsum && is_pending(node.inputs[0]) &&
        graph[node.inputs[1]].op == Op::Broadcast;
    has["a non-linear op after a pending sum"] |=
        (node.op == Op::Relu || node.op == Op::Tanh || node.op == Op::Sigmoid) && is_pending(node.inputs[0]);
    has["a concatenation with one mesh axis unused"] |=
        node.op == Op::Concat && axes.size() == 2 && std::ranges::count(axes, Strategy::kRepeats) == 1;
    has["a mean over a batch that does not divide"] |=
        node.op == Op::ReduceSum && node.scope.starts_with("reduce_mean") &&
        graph[node.inputs[0]].type.dims[0].is_batch() && compilation.model.batch % compilation.devices() != 0 &&
        is_pending(id);
    has["a tensor that is held in another sharding"] |= plan.dense[id].held.has_value();
  }
  for (const DenseUpdate& update : compilation.step.dense) {
    has["a slot split unlike its parameter"] |=
        sharding(update.before.back()).result != sharding(update.before[0]).result;
  }
  for (const auto& [what, holds] : has) seen[what] += holds ? 1 : 0;
}

/// The cases above prove only as much as they cover.
TEST(RandomCases, CoverTheAwkwardShapes) {
  std::map<std::string, int> seen;
  for (int seed = 0; seed < kCoveringCases; ++seed) {
    const Compilation compilation = random_compilation(seed);
    count_dense_cases(compilation, seen);
    const Model& model = compilation.model;
    const int64_t devices = compilation.devices();
    seen["a batch that does not divide"] += model.batch % devices != 0;
    seen["fewer samples than devices"] += model.batch < devices;
    for (size_t t = 0; t < model.tables.size(); ++t) {
      const Table& table = model.tables[t];
      const Placement& placement = compilation.plan().tables[t];
      const Group& group = compilation.layout().groups[compilation.layout().tables[t].group];
      seen["rows that do not divide"] += table.rows() % placement.row_parts != 0;
      seen["a width that does not divide"] += table.width() % placement.column_parts != 0;
      seen["fewer rows than devices"] += table.rows() < devices && !placement.replicated();
      seen["fewer columns than devices"] += table.width() < devices && table.pin.kind == PinKind::Column;
      seen["a width of 1"] += table.width() == 1;
      seen["a row of several lines"] += group.width > compilation.layout().lanes;
      seen["rows and columns both split"] += placement.row_parts > 1 && placement.column_parts > 1;
      seen["row-wise state with split columns"] += group.row_cells > 1;
      const std::optional<NodeId> gradient = compilation.step.table_gradients[t];
      seen["a shared table"] += gradient && compilation.step.graph[*gradient].op == Op::MergeRows;
      seen["bfloat16"] += table.bfloat16;
      seen["a frozen table"] += table.optimizer.is_frozen();
      seen["quantization"] += table.quantization.has_value();
      seen["FTRL"] += table.optimizer.kind == OptimizerKind::Ftrl;
      seen["momentum"] += table.optimizer.kind == OptimizerKind::AdagradMomentum;
      seen["SGD with momentum"] += table.optimizer.kind == OptimizerKind::SgdMomentum;
      seen["epsilon after the correction"] += table.optimizer.epsilon_after_correction;
      seen["a rate that decays"] += table.optimizer.rate_decay > 0;
      seen["weight decay"] += table.optimizer.weight_decay > 0;
      seen["a schedule"] += table.optimizer.learning_rate.varies();
      seen["same-shaped tables"] += t > 0 && table.shape == model.tables[t - 1].shape;
      seen["settings that differ in a group"] += table.optimizer != model.tables[group.tables[0]].optimizer;
      seen["an optimizer that is not lazy"] += !table.optimizer.lazy;
      seen["many rounds"] +=
          compilation.partitioned.cost.traffic[compilation.layout().tables[t].group].rounds.count >= 5;
      seen["pool with split rows"] += placement.pools() && placement.row_parts > 1;
      seen["pool with split columns"] += placement.pools() && placement.column_parts > 1;
      seen["pool for several tables"] += placement.pools() && group.tables.size() > 1;
      for (const Exchange exchange : {Exchange::Fetch, Exchange::Pool, Exchange::AllGather, Exchange::AllReduce})
        seen[std::string(to_string(exchange))] += group.exchange == exchange;
    }
  }
  for (const auto& [what, count] : seen) EXPECT_GE(count, 3) << what;
}

}  // namespace
}  // namespace shardwright
