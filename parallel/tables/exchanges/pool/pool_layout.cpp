#include "parallel/tables/exchanges/pool/pool_layout.h"

#include <algorithm>
#include <set>

#include "parallel/tables/stack.h"

namespace shardwright {
namespace {

struct Lookup {
  const Table& table;
  const Placement& placement;
  int64_t entries;
  int64_t results;
};

Lookup look_at(const LoweringContext& context, NodeId id) {
  const Node& node = context.step.graph[id];
  const int64_t t = node.get<attributes::Lookup>().table;
  const Table& table = context.model.tables[t];
  return {table, context.plan.tables[t], context.step.graph[node.inputs[1]].type.sample_elements(),
          node.type.sample_elements() / table.width()};
}

PoolLayout empty_pool_layout(const LoweringContext& context, const std::vector<NodeId>& lookups) {
  const int64_t devices = context.devices();
  Sizes entries(devices), results(devices);
  PoolLayout layout;
  for (const NodeId id : lookups) {
    const Lookup lookup = look_at(context, id);
    for (const int64_t owner : lookup.placement.all_devices(devices)) {
      layout.entries = std::max(layout.entries, entries[owner] += lookup.entries);
      layout.results = std::max(layout.results, results[owner] += lookup.results);
    }
    check_piece_limits(context, id, devices * layout.entries, devices * layout.results);
  }
  layout.entry_piece.resize(devices * layout.entries);
  layout.entry_owner.assign(devices * layout.entries, PoolLayout::kEmpty);
  layout.first_result.resize(devices * layout.entries);
  layout.result.resize(devices * layout.results);
  return layout;
}

}  // namespace

PoolLayout lay_out_pool(const LoweringContext& context, const std::vector<NodeId>& lookups) {
  PoolLayout layout = empty_pool_layout(context, lookups);
  Sizes entries_taken(context.devices()), results_taken(context.devices());
  int64_t first_piece = 0;
  for (const NodeId id : lookups) {
    const auto [table, placement, entries, results] = look_at(context, id);
    const int64_t parts = placement.column_parts;
    // Where two row parts share a device, the first one's positions serve both.
    std::set<std::pair<int64_t, int64_t>> served;
    for (int64_t cell = 0; cell < placement.cells(); ++cell) {
      const int64_t owner = placement.device_of(cell, context.devices());
      const int64_t part = cell % parts;
      const bool is_first = served.emplace(owner, part).second;
      for (int64_t entry = 0; entry < entries; ++entry) {
        const int64_t position = owner * layout.entries + entries_taken[owner]++;
        layout.entry_piece[position] = first_piece + entry * parts + part;
        layout.entry_owner[position] = is_first ? owner : PoolLayout::kEmpty;
        layout.first_result[position] = results_taken[owner];
      }
      const Range columns = column_part(table.width(), parts, part);
      for (int64_t result = 0; result < results; ++result) {
        const int64_t start = result * table.width();
        layout.result[owner * layout.results + results_taken[owner]++] = {
            layout.result_pieces + result * parts + part, id, {start + columns.start, start + columns.stop}};
      }
    }
    first_piece += entries * parts;
    layout.result_pieces += results * parts;
    layout.splits_rows = layout.splits_rows || placement.row_parts > 1;
  }
  return layout;
}

}  // namespace shardwright
