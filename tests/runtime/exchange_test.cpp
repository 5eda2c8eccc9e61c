// The exchanges at their extremes, and what they cost in memory.

#include <algorithm>

#include "runtime/random_data.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/harness.h"

namespace shardwright {
namespace {

/// Entry k of the global batch gets `id(k)`.
Batch with_ids(const Harness& harness, const std::function<int64_t(int64_t)>& id) {
  Batch batch = harness.batch();
  batch.samples = harness.compilation().model.batch;
  for (int64_t k = 0; k < batch.samples * batch.width(0); ++k)
    batch.set(0, k / batch.width(0), k % batch.width(0), static_cast<double>(id(k)));
  return batch;
}

TEST(Exchange, RoundsGoOnUntilEveryIdIsServed) {
  Cluster cluster = exchanging_cpus(8);
  cluster.chip.round_bytes = 2048;
  Harness harness(placed(bags_model(64, 1, R"("rows": 4096, "dim": 5)", 8), cluster, {{.row_parts = 8}}));
  ASSERT_EQ(harness.compilation().partitioned.cost.traffic[0].rounds.chunk, 4);

  // Each device has 64 distinct ids. Spread over the owners, that is 8 for each.
  EXPECT_THAT(harness.step(with_ids(harness, [](int64_t k) { return k % 64; })).counters.update_rounds, ElementsAre(2));
  const Counters one_owner = harness.step(with_ids(harness, [](int64_t k) { return k % 64 * 8; })).counters;
  EXPECT_THAT(one_owner.lookup_rounds, ElementsAre(16));
  EXPECT_THAT(one_owner.update_rounds, ElementsAre(16));
  // Sorted data: the senders of an update take turns.
  const Counters sorted = harness.step(with_ids(harness, [](int64_t k) { return k * 8; })).counters;
  EXPECT_THAT(sorted.lookup_rounds, ElementsAre(16));
  EXPECT_THAT(sorted.update_rounds, ElementsAre(8 * 15 + 1));
  // Repeats travel once.
  EXPECT_THAT(harness.step(with_ids(harness, [](int64_t) { return 7; })).counters.lookup_rounds, ElementsAre(1));
  EXPECT_THAT(harness.step(with_ids(harness, [](int64_t) { return -1; })).counters.lookup_rounds, ElementsAre(0));
}

TEST(Exchange, PoolCarriesARowThatFillsManyChunks) {
  Cluster cluster = exchanging_cpus(4);
  cluster.chip.round_bytes = 512;
  Harness harness(placed(bags_model(32, 1, R"("rows": 4096, "dim": 5)", 8), cluster,
                         {{.row_parts = 4, .exchange = Exchange::Pool}}));
  const int64_t chunk = harness.compilation().partitioned.cost.traffic[0].rounds.chunk;
  ASSERT_LE(chunk, 32);
  EXPECT_THAT(harness.step(with_ids(harness, [](int64_t) { return 7; })).counters.update_rounds,
              ElementsAre(ceil_div(256, chunk)));
}

/// Three tiny tables of two sizes, and one too large for a matmul, all in one group.
std::string tiny_tables(const std::string& combiner, bool weighted, const std::string& precision) {
  return fmt::format(R"({{"format": 1, "batch": 301,
    "inputs": {{"ids{{i}}": {{"dtype": "int64", "shape": ["batch", 2, 3], "count": 4}},
               "one": {{"dtype": "int32", "shape": ["batch", 1]}}, "w": {{"dtype": "float32", "shape": ["batch", 2, 3]}}}},
    "tables": {{"t0": {{"rows": 3, "dim": 5 {2}}}, "t1": {{"rows": 16, "dim": 5 {2}}}, "t2": {{"rows": 100, "dim": 5 {2}}},
               "t3": {{"rows": 1100, "dim": 5 {2}}}}},
    "nodes": [{{"name": "e{{i}}", "op": "embedding_bag", "table": "t{{i}}", "inputs": ["ids{{i}}" {1}], "combiner": "{0}", "count": 4}},
              {{"name": "row", "op": "embedding", "table": "t1", "inputs": ["one"]}},
              {{"name": "all", "op": "concat", "inputs": ["e{{i}}", "row"], "axis": 1}},
              {{"name": "square", "op": "mul", "inputs": ["all", "all"]}},
              {{"name": "loss", "op": "reduce_mean", "inputs": ["square"]}}],
    "outputs": ["all"], "loss": "loss", "optimizer": {{"type": "adam", "learning_rate": 0.1, "epsilon": 1e-3}}}})",
                     combiner, weighted ? R"(, "w")" : "", precision);
}

TEST(Exchange, TinyTablesArePooledAsAMatmulOnAccelerators) {
  const std::vector all(4, Placement{.exchange = Exchange::Replicated});
  const auto matmuls = [](const Compilation& compilation) {
    int count = 0;
    for_each_instruction(compilation.partitioned.step().program.body,
                         [&](const Instruction& each, double) { count += each.opcode == Opcode::Dot ? 1 : 0; });
    return count;
  };
  EXPECT_EQ(matmuls(placed(tiny_tables("sum", false, ""), exchanging_cpus(2), all)), 0);
  // Three stacks, in both directions. Where blocks are small, two of them have a loop and a rest.
  for (const auto& [model, name, round_bytes, expected] :
       {std::tuple(tiny_tables("sum", false, ""), "v5e:1x2", 1 << 20, 6),
        {tiny_tables("mean", true, ""), "trainium2:2", 1 << 14, 10},
        {tiny_tables("sqrtn", false, R"(, "precision": "bfloat16")"), "v5e:1x1", 1 << 15, 10}}) {
    Cluster cluster = parse_cluster(name, "");
    cluster.chip.round_bytes = round_bytes;
    Harness harness(placed(model, cluster, all));
    EXPECT_EQ(matmuls(harness.compilation()), expected) << name;
    Batch batch = harness.batch();
    // The second batch leaves rows alone, which a lazy optimizer must notice.
    for (const int64_t samples : {290, 2}) {
      fill_randomly(harness.compilation().model, samples, samples, RandomIds::Awkward, batch);
      harness.step(batch);
    }
    harness.predict(batch);
  }
}

TEST(Exchange, TheWeightsOfSuchAMatmulTakeOnlyABlock) {
  const Cluster cluster = parse_cluster("v5e:1x2", "");
  const std::vector all(4, Placement{.exchange = Exchange::Replicated});
  const Compilation compilation = placed(bags_model(65536, 4, R"("rows": 1000, "dim": 16)", 32), cluster, all);
  ASSERT_GT(compilation.partitioned.cost.traffic[0].even.weights * 4, 500e6);
  EXPECT_LT(compilation.partitioned.peak().temporaries, 250e6);
  const Client client(find_backend("cpu", cluster), 2);
  EXPECT_LT(client.memory_of(client.compile(compilation.stablehlo.at("train"))).temporaries, 250e6);
}

class EitherExchange : public testing::TestWithParam<bool> {};

TEST_P(EitherExchange, ARunTakesThePredictedRounds) {
  for (const char* stats : {"{}", R"({"zipf": 1.05})", R"({"mean_length": 3})"}) {
    std::string model = bags_model(2048, 2, R"("rows": 30000, "dim": 4)", 8);
    model.insert(model.find(R"("dtype")"), fmt::format(R"("stats": {}, )", stats));
    Cluster cluster = exchanging_cpus(4);
    cluster.chip.round_bytes = 16384;
    const Placement rows{.row_parts = 4, .exchange = GetParam() ? Exchange::Pool : Exchange::Fetch};
    Harness harness(placed(model, cluster, {rows, place_on(rows, {1, 2, 3, 0}, 4)}));
    const auto predicted = static_cast<double>(harness.compilation().partitioned.cost.traffic[0].rounds.count);
    ASSERT_GE(predicted, 5) << stats;
    Batch batch = harness.batch();
    fill_randomly(harness.compilation().model, 1, 2048, RandomIds::AsDeclared, batch);
    EXPECT_NEAR(harness.step(batch).counters.update_rounds.at(0), predicted, 1 + 0.1 * predicted) << stats;
  }
}

TEST_P(EitherExchange, ManyTablesJoinedInAnotherOrderKeepTheirPlaces) {
  std::string model = bags_model(6, 12, R"("rows": 9, "dim": 3)", 2);
  const std::string all_in_order = R"("inputs": ["e{i}"])";
  model.replace(model.find(all_in_order), all_in_order.size(),
                R"("inputs": ["e7", "e2", "e11", "e0", "e9", "e4", "e1", "e{i}", "e6", "e3"])");
  Harness harness(
      placed(model, exchanging_cpus(3),
             std::vector(12, Placement{.row_parts = 3, .exchange = GetParam() ? Exchange::Pool : Exchange::Fetch})));
  Batch batch = harness.batch();
  batch.samples = 6;
  for (const int64_t input : batch.inputs()) {
    for (int64_t k = 0; k < 12; ++k) batch.set(input, k / 2, k % 2, static_cast<double>((input * 5 + k * k) % 9));
  }
  harness.step(batch);
  harness.predict(batch);
}

INSTANTIATE_TEST_SUITE_P(FetchAndPool, EitherExchange, testing::Bool());

using PlacementAndOptimizer = std::tuple<Placement, std::string>;
class InPlace : public testing::TestWithParam<PlacementAndOptimizer> {};

TEST_P(InPlace, NoProgramCopiesATable) {
  const auto& [placement, optimizer] = GetParam();
  std::string model =
      bags_model(64, 2, R"("rows": 4000000, "dim": 8)", 2, optimizer == "sweeping" ? "adam" : optimizer);
  if (optimizer == "sweeping") model.insert(model.size() - 2, R"(, "lazy": false)");
  // With a plain sum as the loss, nothing but the lowering orders the update after the lookup.
  const std::string of_square = R"("inputs": ["square"])";
  model.replace(model.find(of_square), of_square.size(), R"("inputs": ["all"])");
  const Cluster cluster = parse_cluster("cpu:2", "");
  const Compilation compilation = placed(model, cluster, {placement, placement});
  const Client client(find_backend("cpu", cluster), 2);
  for (const auto& [name, text] : compilation.stablehlo) {
    const MemoryUse& predicted = compilation.partitioned.program(name).memory;
    const CompiledMemory memory = client.memory_of(client.compile(text));
    EXPECT_LT(memory.temporaries, predicted.tables / 20) << name;
    EXPECT_NEAR(static_cast<double>(predicted.total()) / static_cast<double>(memory.total()), 1, 0.02) << name;
    EXPECT_EQ(memory.aliased, name == "train" ? predicted.tables + predicted.optimizer_state : 0) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(PlacementsAndOptimizers, InPlace,
                         testing::Combine(testing::Values(Placement{.row_parts = 2}, Placement{.column_parts = 2},
                                                          Placement{}, Placement{.exchange = Exchange::Replicated},
                                                          Placement{.row_parts = 2, .exchange = Exchange::Pool},
                                                          Placement{.column_parts = 2, .exchange = Exchange::Pool}),
                                          testing::Values("sgd", "adagrad", "rowwise_adagrad", "adam", "sweeping")));

}  // namespace
}  // namespace shardwright
