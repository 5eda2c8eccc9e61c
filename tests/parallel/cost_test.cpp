#include "parallel/cost.h"

#include <cmath>

#include "driver/compile.h"
#include "graph/load.h"
#include "parallel/builder.h"
#include "parallel/fusion.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

double all_gather_seconds(const std::string& cluster_name, int64_t gathered_bytes) {
  const Cluster cluster = parse_cluster(cluster_name, "");
  Builder builder("gather", {{{"data", cluster.devices()}}});
  const Value part = builder.argument({Role::Input, "x", {DType::Float32, {gathered_bytes / 4 / cluster.devices()}}});
  builder.result({Role::Output, "y"}, all_gather(part, 0, {0}));
  double seconds = 0;
  for (const Work& work : list_work(std::move(builder).finish(), cluster)) seconds += price(work, cluster);
  return seconds;
}

TEST(Cost, AllGathersAreNearTheirPublishedTimes) {
  EXPECT_NEAR(all_gather_seconds("v5e:1x4", 34'000'000), 680e-6, 140e-6);
  EXPECT_NEAR(all_gather_seconds("v5e:1x4", 128'000), 8e-6, 1.6e-6);
  EXPECT_NEAR(all_gather_seconds("h100:8", 536'000'000), 1.5e-3, 0.3e-3);
}

TEST(Cost, AStepDoesNotCostMoreForLargerTables) {
  const auto seconds = [](const std::string& rows, const std::string& pin) {
    const std::string model = bags_model(1024, 2, R"("dim": 16, "rows": )" + rows + R"(, "sharding": ")" + pin + "\"");
    return compile_model(load_model(model, "m"), parse_cluster("v5p:8", "")).partitioned.step().seconds;
  };
  for (const char* pin : {"row", "column", "table", "replicated"})
    EXPECT_NEAR(seconds("100000000", pin) / seconds("1000000", pin), 1, 0.02) << pin;
}

TEST(Memory, ArraysArePaddedToTiles) {
  const Chip tpu = built_in_chip("v5e", "");
  EXPECT_EQ(tiled_bytes({DType::Float32, {1024, 16}}, tpu), 8 * 1024 * 16 * 4);
  EXPECT_EQ(tiled_bytes({DType::Float32, {100, 2, 1}}, tpu), 102'400);
  EXPECT_EQ(compact_bytes({DType::Float32, {1024, 16}}, tpu), 1024 * 16 * 4);
}

TEST(Traffic, DistinctIdsFollowTheBirthdayCountAndFallWithSkew) {
  EXPECT_NEAR(expected_distinct(1000, 1000, 0), 1000 * (1 - std::pow(0.999, 1000)), 1e-6);
  EXPECT_DOUBLE_EQ(expected_distinct(50, 1, 0), 1);
  double total = 0;
  double exact = 0;
  for (int rank = 1; rank <= 100'000; ++rank) total += std::pow(rank, -1.05);
  for (int rank = 1; rank <= 100'000; ++rank) exact += 1 - std::pow(1 - std::pow(rank, -1.05) / total, 4096);
  EXPECT_NEAR(expected_distinct(4096, 100'000, 1.05) / exact, 1, 0.01);
}

}  // namespace
}  // namespace shardwright
