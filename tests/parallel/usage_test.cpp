// Each resource of the cost model, against a count made from the lowered program.

#include <cmath>
#include <map>
#include <set>

#include "parallel/analysis/count_usage.h"
#include "parallel/analysis/timeline.h"
#include "parallel/partition.h"
#include "parallel/tables/table_cost.h"
#include "runtime/random_data.h"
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
  model.matmuls = static_cast<Precision>(seed % 3);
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
      // XLA decides how many kernels there are.
      if (entry.resource == Resource::Launches) continue;
      if (predicted[entry.resource] == 0 && counted[entry.resource] == 0) continue;
      const double ratio = ratios[entry.resource].emplace_back(predicted[entry.resource] / counted[entry.resource]);
      EXPECT_GE(ratio, tolerance_of(entry.resource).least) << entry.name << ", seed " << seed;
      EXPECT_LE(ratio, tolerance_of(entry.resource).most) << entry.name << ", seed " << seed;
    }
  }
  for (const ResourceEntry& entry : resources()) {
    // These follow from a batch's ids, and not from instructions. The next test has them.
    if (entry.resource == Resource::KernelEntries || entry.resource == Resource::RowBytes) continue;
    // A step has no instruction for what a cache moves. Its misses are held against a real cache's.
    if (entry.resource == Resource::Launches || entry.resource == Resource::HostLinkBytes) continue;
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

TEST(Usage, InSharedMemoryItFollowsTheDistinctRowsAndTheirWidthWhereverTheyLie) {
  const auto usage_of = [](const std::string& model, const Placement& placement) {
    Usage usage;
    const Compilation compilation = placed(model, parse_cluster("cpu:4", ""), {placement});
    for (const Work& work : compilation.partitioned.cost.work) usage[work.resource] += 4 * work.amount;
    return usage;
  };
  for (const int width : {16, 128}) {
    std::string model = bags_model(2048, 1, fmt::format(R"("rows": 30000, "dim": {})", width), 8);
    model.insert(model.find(R"("dtype")"), R"("stats": {"zipf": 1.05}, )");
    const Model loaded = load_model(model, "m");
    Batch batch(loaded, Sizes{0});
    batch.resize(2048);
    fill_randomly(loaded, 0, 2048, RandomIds::AsDeclared, batch);
    std::set<double> distinct;
    for (int64_t k = 0; k < int64_t{2048} * 8; ++k) distinct.insert(batch.get(0, k / 8, k % 8));
    // The lookup reads the weights. The update reads and writes them, and Adagrad's slot.
    const double bytes = static_cast<double>(distinct.size()) * width * 4 * 5;
    const Usage spread = usage_of(model, {.row_parts = 4}), whole = usage_of(model, {.exchange = Exchange::Pool});
    EXPECT_NEAR(spread[Resource::RowBytes], bytes, 0.15 * bytes);
    EXPECT_EQ(spread[Resource::RowBytes], whole[Resource::RowBytes]);
    EXPECT_EQ(spread[Resource::KernelEntries], whole[Resource::KernelEntries]);
    EXPECT_GT(usage_of(model, {.column_parts = 2})[Resource::KernelEntries], 1.5 * whole[Resource::KernelEntries]);
  }
}

TEST(Usage, NoProgramNeedsFewerTemporariesThanTheBoundAssumes) {
  for (const auto& [chip, precision] : {std::pair("v5e:1x2", "float32"),
                                        {"v5e:1x2", "bfloat16"},
                                        {"h100:2", "float32"},
                                        {"h100:2", "bfloat16"},
                                        {"trainium2:2", "float32"},
                                        {"cpu:2", "float32"}}) {
    const std::string table = fmt::format(R"("rows": 400000, "dim": 128, "precision": "{}")", precision);
    const Compilation compilation =
        placed(bags_model(4096, 1, table, 100, "sgd"), parse_cluster(chip, ""), {{.exchange = Exchange::Replicated}});
    const TableCost cost(compilation.model, compilation.step, compilation.plan().cluster, std::nullopt);
    const double least = cost.least_temporary_bytes(0, compilation.plan().tables[0]);
    // CPU devices share their gradients, and a GPU writes rows as it makes them.
    const Chip& own = compilation.plan().cluster.chip;
    EXPECT_EQ(least, own.is_cpu() ? 0 : (own.is_gpu() ? 204.8e6 : 409.6e6));
    EXPECT_LE(least, compilation.partitioned.peak().temporaries) << chip << ", " << precision;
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
