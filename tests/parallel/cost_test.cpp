#include "parallel/analysis/cost.h"

#include <cmath>
#include <map>

#include "parallel/ir/fusion.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

double seconds_of(Opcode opcode, const std::string& cluster_name, double operand_bytes) {
  const Cluster cluster = parse_cluster(cluster_name, "");
  Usage usage;
  Collective(opcode, {0}, {{{"data", cluster.devices()}}}, cluster).charge(1, operand_bytes, usage);
  return Prices(cluster).seconds(usage);
}

double all_gather_seconds(const std::string& cluster, double gathered_bytes) {
  return seconds_of(Opcode::AllGather, cluster,
                    gathered_bytes / static_cast<double>(parse_cluster(cluster, "").devices()));
}

TEST(Cost, WraparoundHalvesAnAllToAllAndHostsSlowItDown) {
  const auto all_to_all = [](const std::string& cluster) { return seconds_of(Opcode::AllToAll, cluster, 1e9); };
  EXPECT_NEAR(all_to_all("v5e:8x16") / all_to_all("v5e:16x16"), 2, 0.01);
  EXPECT_GT(all_to_all("h100:16"), 3 * all_to_all("h100:8"));
}

TEST(Cost, PredictedTrafficIsThatOfTheEmittedCollectives) {
  for (int seed = 0, seeds = case_count(90); seed < seeds; ++seed) {
    const Compilation compilation =
        random_compilation(seed, 3 * seed < 2 * seeds ? Refusals{} : built_in_chip("trainium2", "").refuses);
    std::map<Cause, Usage> predicted, emitted;
    Target target;
    target.shares_memory = true;
    for (const Work& work : compilation.partitioned.cost.work) predicted[work.cause][work.resource] += work.amount;
    for (const CollectiveUse& use : list_collectives(compilation.partitioned.step().on(target))) {
      EXPECT_TRUE(predicted.contains(use.cause)) << seed << ": " << use.cause.text;
      Collective(use.opcode, use.mesh_axes, compilation.plan().mesh, compilation.plan().cluster)
          .charge(use.times, use.times * use.bytes, emitted[use.cause]);
    }
    std::map<Cause, double> meetings;
    for_each_instruction(compilation.partitioned.step().on(target).body, [&](const Instruction& each, double times) {
      if (each.opcode == Opcode::Kernel && each.get<details::Kernel>().together) meetings[each.cause] += times;
    });
    for (const auto& [cause, usage] : predicted) {
      if (meetings.contains(cause) && compilation.devices() > 1) {
        // A meeting waits as a collective does. Each stack has one, and the formulas know only the fusions.
        EXPECT_GE(usage[Resource::Collectives], 1) << seed << ": " << cause.text;
        EXPECT_LE(usage[Resource::Collectives], meetings[cause]) << seed << ": " << cause.text;
        EXPECT_EQ(usage[Resource::LinkBytes] + emitted[cause][Resource::LinkBytes], 0) << seed << ": " << cause.text;
        continue;
      }
      for (const Resource resource : {Resource::Collectives, Resource::LinkBytes})
        EXPECT_NEAR(usage[resource], emitted[cause][resource], 1e-6)
            << seed << ": " << cause.text << ", " << to_string(resource);
    }
  }
}

TEST(Cost, AllGathersAreNearTheirPublishedTimes) {
  EXPECT_NEAR(all_gather_seconds("v5e:1x4", 34'000'000), 680e-6, 140e-6);
  EXPECT_NEAR(all_gather_seconds("v5e:1x4", 128'000), 8e-6, 1.6e-6);
  EXPECT_NEAR(all_gather_seconds("h100:8", 536'000'000), 1.5e-3, 0.3e-3);
}

TEST(Cost, AStepDoesNotCostMoreForLargerTables) {
  const auto seconds = [](const std::string& rows, const std::string& pin) {
    const std::string model = bags_model(1024, 2, R"("dim": 16, "rows": )" + rows + R"(, "sharding": ")" + pin + "\"");
    return searched(model, parse_cluster("v5p:8", "")).partitioned.cost.seconds();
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
