// Each resource of the cost model, against a count made from the lowered program.

#include <map>

#include "parallel/analysis/count_usage.h"
#include "parallel/partition.h"
#include "support/json.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"
#include "tests/strategies/random_recommender.h"

namespace shardwright {
namespace {

TEST(Usage, Explore) {
  for (int seed = 0, seeds = case_count(40); seed < seeds; ++seed) {
    auto [text, cluster] = random_recommender(seed, 4);
    if (cluster.chip.sparsecores > 0 && seed % 2 == 0) cluster.requested = {Exchange::SparseCore};
    Model model = load_model(text, "m");
    model.bfloat16_matmuls = seed % 3 == 0;
    const Step step = make_step(model);
    const Partitioned lowered = partition(model, step, random_plan(model, step, cluster, seed));
    std::map<std::string, std::string> kinds;
    for (const Group& g : lowered.layout.groups)
      kinds[cause_of(model, g).text] =
          fmt::format("{}:w{}c{}{}", to_string(g.exchange), g.width, g.row_cells, g.kind.lazy ? "" : "N");
    std::map<std::string, Usage> predicted, counted;
    for (const Work& work : lowered.cost.work)
      predicted[work.cause.is_tables() ? work.cause.text : "dense"][work.resource] += work.amount;
    for (const CountedUsage& each : count_usage(lowered.step().program, cluster))
      counted[each.cause.is_tables() ? each.cause.text : "dense"] += each.usage;
    for (const auto& [cause, usage] : counted)
      for (const ResourceEntry& entry : resources())
        fmt::print("@{}|{}|{}|{}|{}|{}|{}\n", seed, cluster.name(), cause, kinds[cause], entry.name,
                   predicted[cause][entry.resource], usage[entry.resource]);
  }
}

}  // namespace
}  // namespace shardwright
