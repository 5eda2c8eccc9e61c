// Each resource of the cost model, against a count made from the lowered program.

#include <cmath>
#include <map>

#include "parallel/analysis/count_usage.h"
#include "parallel/analysis/timeline.h"
#include "parallel/partition.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"
#include "tests/strategies/random_recommender.h"

namespace shardwright {
namespace {

/// Of what is predicted over what is counted.
struct Tolerance {
  double least;  ///< For any plan.
  double most;
  double least_mean;  ///< For the geometric mean over the plans.
  double most_mean;
};

Tolerance tolerance_of(Resource resource) {
  // The formulas leave out the reads and writes of positions that only some plans have.
  if (resource == Resource::ScatteredRows) return {0.8, 1.35, 0.97, 1.05};
  // They also charge `fetch` for reading short lists, which the count does not.
  if (resource == Resource::GatheredRows) return {0.6, 2.5, 1, 1.2};
  // They follow the rows. Where those are a few numbers wide, whole lines and the arrays of ids weigh far more.
  if (resource == Resource::MemoryBytes) return {0.07, 2, 0.6, 0.9};
  // SparseCore's traffic is an expected number of rows, which the count rounds to a whole one.
  if (resource == Resource::LinkBytes) return {0.999, 1.001, 1 - 1e-5, 1 + 1e-5};
  return {1 - 1e-6, 1 + 1e-6, 1 - 1e-6, 1 + 1e-6};
}

/// What is predicted and what is counted, for a model of a real size under a random plan.
std::pair<Usage, Usage> usage_of_random_plan(int seed) {
  auto [text, cluster] = random_recommender(seed, 4);
  if (cluster.chip.sparsecores > 0 && seed % 2 == 0) cluster.requested = {Exchange::SparseCore};
  Model model = load_model(text, "m");
  model.bfloat16_matmuls = seed % 3 == 0;
  const Step step = make_step(model);
  const Partitioned lowered = partition(model, step, random_plan(model, step, cluster, seed));
  Usage predicted, counted;
  for (const Work& work : lowered.cost.work) predicted[work.resource] += work.amount;
  for (const CountedUsage& each : count_usage(lowered.step().program, cluster)) counted += each.usage;
  return {predicted, counted};
}

TEST(Usage, EveryResourceIsNearItsCount) {
  std::map<Resource, std::vector<double>> ratios;
  for (int seed = 0, seeds = std::max(100, case_count(100)); seed < seeds; ++seed) {
    const auto [predicted, counted] = usage_of_random_plan(seed);
    for (const ResourceEntry& entry : resources()) {
      if (predicted[entry.resource] == 0 && counted[entry.resource] == 0) continue;
      const double ratio = ratios[entry.resource].emplace_back(predicted[entry.resource] / counted[entry.resource]);
      EXPECT_GE(ratio, tolerance_of(entry.resource).least) << entry.name << ", seed " << seed;
      EXPECT_LE(ratio, tolerance_of(entry.resource).most) << entry.name << ", seed " << seed;
    }
  }
  for (const ResourceEntry& entry : resources()) {
    const std::vector<double>& all = ratios[entry.resource];
    ASSERT_GE(all.size(), 3) << entry.name;
    double mean = 1;
    for (const double ratio : all) mean *= std::pow(ratio, 1 / static_cast<double>(all.size()));
    EXPECT_GE(mean, tolerance_of(entry.resource).least_mean) << entry.name;
    EXPECT_LE(mean, tolerance_of(entry.resource).most_mean) << entry.name;
    RecordProperty(std::string(entry.name),
                   fmt::format("{:.3f} to {:.3f}, mean {:.3f}", std::ranges::min(all), std::ranges::max(all), mean));
  }
}

TEST(Timeline, ANodeThatIsNamedLikeAGradientIsForward) {
  const auto start = [](const std::string& name) {
    std::string model = bags_model(8, 1, R"("rows": 100, "dim": 4)");
    for (size_t at = 0; (at = model.find("square", at)) != std::string::npos; at += name.size())
      model.replace(at, 6, name);
    return start_of_backward(placed(model, parse_cluster("cpu:2", ""), {{.row_parts = 2}}).partitioned.step().program);
  };
  EXPECT_EQ(start("the gradient of all"), start("product"));
  EXPECT_EQ(Cause{"the gradient of all"}.label(), "the gradient of all");
  EXPECT_EQ(Cause::gradient_of("all").label(), "all, gradient");
}

}  // namespace
}  // namespace shardwright
