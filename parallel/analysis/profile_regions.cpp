#include "parallel/analysis/profile_regions.h"

#include <algorithm>
#include <map>

#include "parallel/passes/split.h"
#include "support/text.h"

namespace shardwright {
namespace {

struct PartsByCause {
  std::vector<ProfileRegion> parts;
  std::map<Cause, size_t> of_tables;

  size_t of(const Cause& cause) const { return of_tables.contains(cause) ? of_tables.at(cause) : parts.size() - 1; }
};

PartsByCause assign_causes(const Model& model, const Layout& layout) {
  PartsByCause found;
  for (const Group& group : layout.groups) {
    const Cause name = cause_of(model, group);
    const Cause arena = layout.cause_of(layout.arenas[group.arena]);
    const size_t part = found.of_tables.emplace(group.kind.lazy ? name : arena, found.parts.size()).first->second;
    found.of_tables[name] = part;
    if (part == found.parts.size()) {
      found.parts.push_back({name.text});
    } else {
      found.parts[part].name += "; " + name.text;
    }
  }
  found.parts.push_back({ProfileRegion::kDense});
  return found;
}

}  // namespace

std::vector<ProfileRegion> list_regions(const Model& model, const Partitioned& partitioned) {
  PartsByCause found = assign_causes(model, partitioned.layout);
  const Prices prices(partitioned.plan.cluster);
  for (const Work& work : partitioned.cost.work)
    found.parts[found.of(work.cause)].predicted_seconds += prices.seconds(work.resource, work.amount);
  return found.parts;
}

std::vector<StepPiece> cut_into_pieces(const Model& model, const Partitioned& partitioned) {
  const PartsByCause found = assign_causes(model, partitioned.layout);
  const Program& whole = partitioned.step().program;
  std::vector<size_t> parts;
  for (const Instruction& instruction : whole.body.instructions) parts.push_back(found.of(instruction.cause));
  std::vector<StepPiece> pieces;
  for (auto& [part, program] : split_by_label(whole, parts)) pieces.push_back({part, std::move(program)});
  return pieces;
}

}  // namespace shardwright
