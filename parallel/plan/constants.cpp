#include "parallel/plan/constants.h"

#include <algorithm>

namespace shardwright {

int64_t most_shards(const Plan& plan, const Sizes& tables) {
  const int64_t devices = plan.mesh.devices();
  int64_t everywhere = 0;
  Sizes others(devices);
  for (const int64_t table : tables) {
    const Placement& placement = plan.tables[table];
    if (placement.spans(devices)) {
      ++everywhere;
    } else {
      for (int64_t cell = 0; cell < placement.cells(); ++cell) ++others[placement.device_of(cell, devices)];
    }
  }
  return everywhere + std::ranges::max(others);
}

std::vector<ConstantType> constant_types(const Plan& plan, const Layout& layout) {
  if (layout.groups.empty()) return {{"device", {1}}};
  return {{"device", {1}},
          {"groups", {std::ssize(layout.groups), group_fields::Count}},
          {"shards", {most_shards(plan, first_integers(std::ssize(plan.tables))), shard_fields::Count}}};
}

std::vector<Sizes> device_constants(const std::vector<ConstantType>& types, const Layout& layout,
                                    const std::vector<Shard>& shards, int64_t device) {
  if (layout.groups.empty()) return {{device}};
  Sizes groups, listed;
  auto shard = shards.begin();
  for (const Group& group : layout.groups) {
    const int64_t first = shard - shards.begin();
    for (int64_t member = 0; member < std::ssize(group.tables); ++member) {
      for (; shard != shards.end() && shard->table == group.tables[member]; ++shard) {
        listed.insert(listed.end(), {member, shard->first_row, shard->cell.rows.size(), shard->cell.rows.start,
                                     shard->cell.columns.start});
      }
    }
    groups.insert(groups.end(),
                  {group.first_line[device], group.first_row_line[device], first, shard - shards.begin()});
  }
  listed.resize(product(types[2].shape));
  return {{device}, groups, listed};
}

}  // namespace shardwright
