#include "parallel/analysis/profile_regions.h"

#include <map>

#include "parallel/passes/split.h"
#include "support/lists.h"

namespace shardwright {
namespace {

struct RegionsByCause {
  std::vector<ProfileRegion> regions;
  std::map<Cause, size_t> of_tables;

  size_t of(const Cause& cause) const { return of_tables.contains(cause) ? of_tables.at(cause) : regions.size() - 1; }
};

RegionsByCause assign_causes(const Model& model, const Layout& layout) {
  RegionsByCause found;
  for (const Group& group : layout.groups) {
    const Cause name = cause_of(model, group);
    const Cause arena = layout.cause_of(layout.arenas[group.arena]);
    const size_t region = found.of_tables.emplace(group.kind.lazy ? name : arena, found.regions.size()).first->second;
    found.of_tables[name] = region;
    if (region == found.regions.size()) {
      found.regions.push_back({name.text});
    } else {
      found.regions[region].name += "; " + name.text;
    }
  }
  found.regions.push_back({"dense layers and the rest"});
  return found;
}

}  // namespace

std::vector<ProfileRegion> list_regions(const Model& model, const Partitioned& partitioned) {
  RegionsByCause found = assign_causes(model, partitioned.layout);
  const Prices prices(partitioned.plan.cluster);
  for (const Work& work : partitioned.cost.work)
    found.regions[found.of(work.cause)].predicted_seconds += prices.seconds(work.resource, work.amount);
  return found.regions;
}

std::vector<std::pair<size_t, Program>> cut_into_pieces(const Model& model, const Partitioned& partitioned,
                                                        const Target& target) {
  const RegionsByCause found = assign_causes(model, partitioned.layout);
  const Program& whole = partitioned.step().on(target);
  const auto region_of = [&](const Instruction& instruction) { return found.of(instruction.cause); };
  return split_by_label(whole, collect(whole.body.instructions, region_of));
}

}  // namespace shardwright
