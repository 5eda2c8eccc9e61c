#include "parallel/layout.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace shardwright {
namespace {

/// A dense gradient is cheaper than (ids, rows) once a batch has as many ids as the table has rows.
Exchange exchange_for(const Table& table, const Placement& placement, int64_t ids_per_batch) {
  if (!placement.replicated) return Exchange::Fetch;
  return placement.dense_gradient.value_or(table.rows() <= ids_per_batch) ? Exchange::AllReduce : Exchange::AllGather;
}

bool has_row_state(const Optimizer& optimizer) {
  const std::vector<Slot> slots = slots_of(optimizer);
  return std::any_of(slots.begin(), slots.end(), [](const Slot& slot) { return slot.per_row; });
}

void assign_groups(const Model& model, const Plan& plan, Layout& layout) {
  // Settings are per-table data, except for an optimizer that sweeps its whole arena. Small replicated tables are
  // read outside any loop, which may cost a copy of their arena, so they are kept apart from the large ones.
  std::map<std::pair<Optimizer, bool>, int64_t> arenas;
  std::map<std::tuple<int64_t, Exchange, int64_t, int64_t, int64_t>, int64_t> groups;
  const Sizes ids = ids_per_sample(model);
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    const Table& table = model.tables[t];
    const Placement& placement = plan.tables[t];
    const Exchange exchange = exchange_for(table, placement, product({ids[t], model.batch}));
    const Optimizer kind = table.optimizer.lazy ? Optimizer{.kind = table.optimizer.kind} : table.optimizer;
    const auto [arena, new_arena] = arenas.emplace(std::pair(kind, exchange == Exchange::AllReduce), arenas.size());
    if (new_arena) layout.arenas.push_back({table.optimizer});

    const int64_t width = ceil_div(table.width(), placement.column_parts);
    const int64_t row_cells = has_row_state(table.optimizer) ? placement.column_parts : 1;
    const int64_t row_width = row_cells > 1 ? table.width() : width;
    const auto [group, new_group] =
        groups.emplace(std::tuple(arena->second, exchange, width, row_width, row_cells), groups.size());
    if (new_group) layout.groups.push_back({arena->second, exchange, width, row_width, row_cells});
    layout.groups[group->second].tables.push_back(t);
    layout.tables.push_back({group->second, {}});
  }
}

/// Tables that span all devices come first, so that each needs one number however many devices there are.
void number_rows(const Model& model, const Plan& plan, Group& group, std::vector<TableLayout>& tables) {
  const int64_t devices = plan.mesh.devices();
  const auto others = std::stable_partition(group.tables.begin(), group.tables.end(),
                                            [&](int64_t t) { return plan.tables[t].spans(devices); });
  int64_t common = 0;
  for (auto t = group.tables.begin(); t != others; ++t) {
    tables[*t].first_rows = {common};
    common += ceil_div(model.tables[*t].rows(), plan.tables[*t].row_parts);
  }
  group.rows.assign(devices, common);
  for (auto t = others; t != group.tables.end(); ++t) {
    const Placement& placement = plan.tables[*t];
    for (int64_t cell = 0; cell < placement.cells(); ++cell) {
      int64_t& rows = group.rows[placement.device_of(cell, devices)];
      tables[*t].first_rows.push_back(rows);
      rows += ceil_div(model.tables[*t].rows(), placement.row_parts);
    }
  }
}

/// Puts the groups of each arena one after another, and sizes it for the fullest device.
void stack_groups(const Plan& plan, Layout& layout, bool per_row) {
  std::vector<Sizes> used(layout.arenas.size(), Sizes(plan.mesh.devices()));
  for (Group& group : layout.groups) {
    Sizes& lines = used[group.arena];
    (per_row ? group.first_row_line : group.first_line) = lines;
    for (size_t device = 0; device < lines.size(); ++device)
      lines[device] += layout.packing(group, per_row).lines(group.rows[device]);
    Arena& arena = layout.arenas[group.arena];
    (per_row ? arena.row_lines : arena.lines) =
        round_up(*std::max_element(lines.begin(), lines.end()), plan.cluster.chip.sublanes);
  }
}

void list_buffers(const Model& model, const Plan& plan, Layout& layout) {
  for (int64_t a = 0; a < std::ssize(layout.arenas); ++a) {
    Arena& arena = layout.arenas[a];
    arena.first_buffer = std::ssize(layout.buffers);
    const StateBuffer weights{fmt::format("arena{}", a),        a, 0, 0, false, {arena.lines, layout.lanes},
                              Sharding::by_device(2, plan.mesh)};
    layout.buffers.push_back(weights);
    for (const Slot& slot : slots_of(arena.optimizer)) {
      layout.buffers.push_back({weights.name + "/" + slot.letter,
                                a,
                                0,
                                std::ssize(layout.buffers) - arena.first_buffer,
                                slot.per_row,
                                {slot.per_row ? arena.row_lines : arena.lines, layout.lanes},
                                weights.sharding});
    }
  }
  for (int64_t p = 0; p < std::ssize(model.dense); ++p) {
    const Node& node = model.graph[model.dense[p].node];
    const Sharding sharding = shard_node(model.graph, node, plan.dense[model.dense[p].node]).result;
    int64_t tensor = 0;
    for (const StateTensor& state : state_tensors(model.dense[p])) {
      layout.buffers.push_back(
          {state.name, std::nullopt, p, tensor++, false, local_shape(node.type, sharding, plan.mesh), sharding});
    }
  }
}

}  // namespace

std::string_view to_string(Exchange exchange) {
  if (exchange == Exchange::Fetch) return "fetch";
  return exchange == Exchange::AllGather ? "all_gather" : "all_reduce";
}

bool Layout::addressable() const {
  // The margin leaves room for the row that stands for none, and for a block that runs past the end.
  const auto small = [](int64_t count) { return count < kInt32Max - (1 << 26); };
  return std::all_of(arenas.begin(), arenas.end(), [&](const Arena& arena) { return small(arena.lines); }) &&
         std::all_of(groups.begin(), groups.end(),
                     [&](const Group& group) { return std::all_of(group.rows.begin(), group.rows.end(), small); });
}

Layout make_layout(const Model& model, const Plan& plan) {
  Layout layout{.lanes = plan.cluster.chip.lanes};
  assign_groups(model, plan, layout);
  for (Group& group : layout.groups) number_rows(model, plan, group, layout.tables);
  for (const bool per_row : {false, true}) stack_groups(plan, layout, per_row);
  list_buffers(model, plan, layout);
  return layout;
}

std::vector<Shard> shards_on(const Model& model, const Plan& plan, const Layout& layout, int64_t device) {
  std::vector<Shard> shards;
  for (const Group& group : layout.groups) {
    for (const int64_t t : group.tables) {
      const Sizes& first_rows = layout.tables[t].first_rows;
      for (const Cell& cell : cells_on(plan.tables[t], model.tables[t].shape, device, plan.mesh.devices())) {
        shards.push_back({t, cell, first_rows[first_rows.size() == 1 ? 0 : cell.index]});
      }
    }
  }
  return shards;
}

std::vector<Range> dense_slices(const StateBuffer& buffer, const Mesh& mesh, int64_t device) {
  std::vector<Range> slices;
  for (size_t i = 0; i < buffer.shape.size(); ++i) {
    const int64_t start = mesh.part_of(device, buffer.sharding.dims[i]) * buffer.shape[i];
    slices.push_back({start, start + buffer.shape[i]});
  }
  return slices;
}

int64_t cell_bytes(const Table& table, int64_t row_parts, int64_t column_parts, int64_t lanes) {
  const int64_t rows = ceil_div(table.rows(), row_parts);
  const int64_t weights = Packing{ceil_div(table.width(), column_parts), lanes}.lines(rows) * lanes;
  int64_t elements = weights;
  for (const Slot& slot : slots_of(table.optimizer)) elements += slot.per_row ? rows : weights;
  return elements * byte_width(DType::Float32);
}

Sizes ids_per_sample(const Model& model) {
  Sizes ids(model.tables.size());
  for (const NodeId id : model.forward_nodes()) {
    const Node& node = model.graph[id];
    if (node.op == Op::Lookup)
      ids[node.get<attributes::Lookup>().table] += model.graph[node.inputs[1]].type.sample_elements();
  }
  return ids;
}

}  // namespace shardwright
