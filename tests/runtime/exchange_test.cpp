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
  Cluster cluster = parse_cluster("cpu:8", "");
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
  Cluster cluster = parse_cluster("cpu:4", "");
  cluster.chip.round_bytes = 512;
  Harness harness(placed(bags_model(32, 1, R"("rows": 4096, "dim": 5)", 8), cluster,
                         {{.row_parts = 4, .exchange = Exchange::Pool}}));
  const int64_t chunk = harness.compilation().partitioned.cost.traffic[0].rounds.chunk;
  ASSERT_LE(chunk, 32);
  EXPECT_THAT(harness.step(with_ids(harness, [](int64_t) { return 7; })).counters.update_rounds,
              ElementsAre(ceil_div(256, chunk)));
}

class EitherExchange : public testing::TestWithParam<bool> {};

TEST_P(EitherExchange, ARunTakesThePredictedRounds) {
  for (const char* stats : {"{}", R"({"zipf": 1.05})", R"({"mean_length": 3})"}) {
    std::string model = bags_model(2048, 2, R"("rows": 30000, "dim": 4)", 8);
    model.insert(model.find(R"("dtype")"), fmt::format(R"("stats": {}, )", stats));
    Cluster cluster = parse_cluster("cpu:4", "");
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
      placed(model, parse_cluster("cpu:3", ""),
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
