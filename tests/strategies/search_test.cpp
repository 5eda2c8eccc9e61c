#include "strategies/search.h"

#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <set>

#include "driver/report/sections.h"
#include "graph/loading/load.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_model.h"

namespace shardwright {
namespace {

Partitioned plan(const Model& model, const std::string& cluster_name = "v5e:2x4") {
  return search(model, make_step(model), parse_cluster(cluster_name, ""), model_hints(model)).best;
}

Placement pinned(const std::string& pin) {
  return plan(load_model(bags_model(8, 1, R"("rows": 5, "dim": 3, "sharding": )" + pin), "m")).plan.tables[0];
}

TEST(Pins, WordsUseAsManyDevicesAsThereAreRowsOrColumns) {
  EXPECT_TRUE(pinned("\"batch_slice\"").replicated());
  EXPECT_EQ(pinned("\"table_wise\"").cells(), 1);
  const auto parts = [](const Placement& placement) { return Sizes{placement.row_parts, placement.column_parts}; };
  EXPECT_THAT(parts(pinned("\"row\"")), ElementsAre(5, 1));
  EXPECT_THAT(parts(pinned("\"table_column_slice\"")), ElementsAre(1, 3));
}

TEST(Pins, WhatIsNotPinnedIsSearched) {
  EXPECT_EQ(pinned(R"({"column_parts": 2, "devices": [7, 3, 1, 0], "exchange": "fetch"})"),
            Placement::grid(2, 2, {7, 3, 1, 0}, 8));
  EXPECT_EQ(pinned(R"({"column_parts": 3})").column_parts, 3);
  EXPECT_FALSE(pinned(R"({"exchange": "fetch"})").replicated());
}

TEST(Pins, AnImpossibleOneSaysWhy) {
  for (const auto& [pin, reason] :
       Choices<std::string>{{R"({"row_parts": 6})", "has 5 rows"},
                            {R"({"column_parts": 4})", "has 3 columns"},
                            {R"({"devices": [8]})", "devices 0 to 7"},
                            {R"({"row_parts": 3, "column_parts": 3})", "9 cells"},
                            {R"({"row_parts": 2, "devices": [0, 1, 2]})", "lists 3 devices"}}) {
    EXPECT_THAT(refusal([&] { pinned(pin); }), AllOf(HasSubstr("tables \"t0\""), HasSubstr(reason)));
  }
}

TEST(Search, EachTableStartsOnAnotherDevice) {
  std::set<int64_t> first_devices;
  for (const Placement& placement :
       plan(load_model(bags_model(8, 8, R"("rows": 99, "dim": 4, "sharding": "row")"), "m")).plan.tables) {
    first_devices.insert(placement.first_device);
  }
  EXPECT_EQ(first_devices.size(), 8);
}

TEST(Search, TinyTablesAreReplicatedAndHugeOnesSplit) {
  EXPECT_TRUE(plan(load_model(bags_model(65536, 1, R"("rows": 100, "dim": 128)"), "m")).plan.tables[0].replicated());
  EXPECT_EQ(plan(load_model(bags_model(65536, 1, R"("rows": 40000000, "dim": 128)"), "m")).plan.tables[0].cells(), 8);
}

TEST(Search, FreeTablesFillInAroundPinnedOnes) {
  // Each table takes 14.3 of a device's 15.75 GiB. Spread evenly, the free ones would overflow device 0.
  Model model = load_model(bags_model(64, 6, R"("rows": 30000000, "dim": 128)", 1, "sgd"), "m");
  model.tables[0].pin.kind = PinKind::Table;
  EXPECT_TRUE(plan(model).fits());
}

TEST(Search, ColumnsAreSplitWhereThatSavesLanePadding) {
  // Rows of 65 waste half of every line: 191 GiB as they are, and 97 GiB without padding.
  const Partitioned found = plan(load_model(bags_model(64, 1, R"("rows": 400000000, "dim": 65)", 1, "sgd"), "m"));
  EXPECT_TRUE(found.fits());
  EXPECT_GT(found.plan.tables[0].column_parts, 1);
}

TEST(Search, TheBoundPricesEachTableInItsOwnPrecision) {
  // They fit only because seven of the eight are in bfloat16.
  Model model = load_model(bags_model(8192, 8, R"("rows": 45000000, "dim": 128)", 1, "rowwise_adagrad"), "m");
  for (Table& table : model.tables) table.bfloat16 = table.name != "t0";
  const Found found = search(model, make_step(model), parse_cluster("v5e:2x4", ""), model_hints(model));
  ASSERT_TRUE(found.best.fits());
  EXPECT_LE(found.provenance.bound.value_or(LowerBound{INFINITY}).seconds, found.best.cost.seconds());
}

TEST(Search, APinThatThePlanKeepsAnywayChangesNothing) {
  Model model = load_model(bags_model(65536, 17, R"("rows": 1000000, "dim": 16)", 10), "m");
  const Partitioned free = plan(model);
  const Placement& chosen = free.plan.tables[3];
  ASSERT_FALSE(chosen.replicated());
  model.tables[3].pin = {.kind = PinKind::Grid, .row_parts = chosen.row_parts, .column_parts = chosen.column_parts};
  EXPECT_EQ(plan(model).plan.tables, free.plan.tables);
}

TEST(Search, RowsThatOneDeviceCannotAddressAreRefused) {
  const Model model =
      load_model(bags_model(8, 1, R"("rows": 5000000000, "dim": 1, "sharding": "table")", 1, "sgd"), "m");
  EXPECT_THAT(refusal([&] { plan(model, "v5p:8"); }, ErrorKind::NoFit), HasSubstr("rows of one width"));
}

/// `--threads` never asks for more than the machine has, so this one insists.
TEST(Search, EightThreadsGiveTheBytesOfOne) {
  const tbb::global_control allowed(tbb::global_control::max_allowed_parallelism, 8);
  for (int seed = 0; seed < 6; ++seed) {
    const auto on = [&](int threads) {
      return tbb::task_arena(threads).execute(
          [&] { return plan_document(searched(random_case(seed).model, parse_cluster("v5e:2x4", ""))); });
    };
    EXPECT_EQ(on(1), on(8)) << seed;
  }
}

TEST(Search, PredictionWithReplicatedTablesHasNoCollective) {
  const Model model = load_model(bags_model(64, 3, R"("rows": 100000, "dim": 8, "sharding": "replicated")"), "m");
  const Partitioned found = plan(model);
  EXPECT_TRUE(list_collectives(found.program("predict").program).empty());
  EXPECT_FALSE(list_collectives(found.program("train").program).empty());
}

}  // namespace
}  // namespace shardwright
