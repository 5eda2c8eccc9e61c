#include "parallel/plan/layout.h"

#include <algorithm>
#include <map>
#include <set>

namespace shardwright {
namespace {

/// The rows that each table's lookups give for one sample.
Sizes results_per_sample(const Model& model) {
  Sizes results(model.tables.size());
  for (const NodeId id : model.forward_nodes()) {
    const Node& node = model.graph[id];
    if (node.op != Op::Lookup) continue;
    const int64_t table = node.get<attributes::Lookup>().table;
    results[table] += node.type.sample_elements() / model.tables[table].width();
  }
  return results;
}

void assign_groups(const Model& model, const Plan& plan, Layout& layout) {
  std::map<GroupKey::ArenaKey, int64_t> arenas;
  std::map<GroupKey, int64_t> groups;
  const Sizes ids = ids_per_sample(model), results = results_per_sample(model);
  std::map<GroupKey, std::pair<int64_t, int64_t>> open;  // The instance that is being filled, and its bytes.
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    GroupKey key = group_key(model.tables[t], plan.tables[t], product({ids[t], model.batch}));
    if (const int64_t most = key.traits().most_result_bytes; most > 0) {
      const int64_t samples = ceil_div(ceil_div(model.batch, plan.mesh.devices()), plan.tables[t].cores);
      const int64_t bytes = product({samples, results[t], key.width, 4});
      auto& [instance, filled] = open[key];
      if (filled > 0 && bytes > most - filled) open[key] = {instance + 1, 0};
      filled += bytes;
      key.instance = instance;
    }
    const auto [arena, new_arena] = arenas.emplace(key.arena_key(), arenas.size());
    const int64_t row_tile = key.traits().row_tile;
    if (new_arena)
      layout.arenas.push_back(
          {model.tables[t].optimizer, key.format, row_tile, row_tile > 0 ? key.width : layout.lanes, key.indexed});
    const auto [group, new_group] = groups.emplace(key, groups.size());
    if (new_group) layout.groups.push_back({key, arena->second});
    layout.groups[group->second].tables.push_back(t);
    layout.tables.push_back({group->second, {}});
  }
}

void number_rows_on_cores(const Model& model, const Plan& plan, Group& group, std::vector<TableLayout>& tables) {
  int64_t rows = 0;
  for (const int64_t t : group.tables) {
    tables[t].first_rows = {rows};
    rows += rows_on_a_core(model.tables[t], plan.tables[t]);
  }
  group.rows.assign(plan.mesh.devices(), rows * plan.tables[group.tables[0]].cores);
}

/// Tables that span all devices come first, so that each needs one number however many devices there are.
void number_rows(const Model& model, const Plan& plan, Group& group, std::vector<TableLayout>& tables) {
  const int64_t devices = plan.mesh.devices();
  const auto others = std::stable_partition(group.tables.begin(), group.tables.end(),
                                            [&](int64_t t) { return plan.tables[t].spans(devices); });
  int64_t common = 0;
  for (auto t = group.tables.begin(); t != others; ++t) {
    tables[*t].first_rows = {common};
    common += ceil_div(model.tables[*t].device_rows(), plan.tables[*t].row_parts);
  }
  group.rows.assign(devices, common);
  for (auto t = others; t != group.tables.end(); ++t) {
    const Placement& placement = plan.tables[*t];
    for (int64_t cell = 0; cell < placement.cells(); ++cell) {
      int64_t& rows = group.rows[placement.device_of(cell, devices)];
      tables[*t].first_rows.push_back(rows);
      rows += ceil_div(model.tables[*t].device_rows(), placement.row_parts);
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
        round_up(*std::max_element(lines.begin(), lines.end()), arena.row_tile > 0 ? 1 : plan.cluster.chip.sublanes);
  }
}

void list_buffers(const Model& model, const Step& step, const Plan& plan, Layout& layout) {
  for (int64_t a = 0; a < std::ssize(layout.arenas); ++a) {
    Arena& arena = layout.arenas[a];
    arena.first_buffer = std::ssize(layout.buffers);
    const StateBuffer weights{.name = fmt::format("arena{}", a),
                              .arena = a,
                              .shape = {arena.lines, arena.lanes},
                              .sharding = Sharding::by_device(2, plan.mesh),
                              .dtype = arena.format->stored,
                              .row_tile = arena.row_tile};
    layout.buffers.push_back(weights);
    int64_t tensor = 0;
    for (const Slot& slot : slots_of(arena.optimizer)) {
      StateBuffer& buffer = layout.buffers.emplace_back(weights);
      buffer.name += "/" + slot.letter;
      buffer.tensor = ++tensor;
      buffer.per_row = slot.per_row;
      buffer.dtype = DType::Float32;
      if (slot.per_row) buffer.shape[0] = arena.row_lines;
    }
    for (const char* half : {"/low_id", "/high_id"}) {
      if (!arena.keeps_ids()) break;
      layout.buffers.push_back(
          {weights.name + half, a, 0, ++tensor, true, {arena.row_lines, arena.lanes}, weights.sharding, DType::UInt32});
    }
  }
  for (int64_t p = 0; p < std::ssize(model.dense); ++p) {
    int64_t tensor = 0;
    for (const StateTensor& state : state_tensors(model.dense[p])) {
      const NodeId leaf = step.dense[p].before[tensor];
      const Node& node = step.graph[leaf];
      const Sharding sharding = shard_node(step.graph, node, plan.dense[leaf], plan.mesh).result;
      layout.buffers.push_back(
          {state.name, std::nullopt, p, tensor++, false, local_shape(node.type, sharding, plan.mesh), sharding});
    }
  }
}

}  // namespace

Optimizer arena_kind(const Optimizer& optimizer) {
  return optimizer.lazy ? Optimizer{.kind = optimizer.kind} : optimizer;
}

Optimizer update_settings(Optimizer optimizer) {
  optimizer.initial_accumulator = 0;
  return optimizer;
}

std::vector<Optimizer> distinct_settings(const Model& model, const Optimizer& optimizer) {
  std::set<Optimizer> settings;
  for (const Table& table : model.tables) {
    if (arena_kind(table.optimizer) == arena_kind(optimizer)) settings.insert(update_settings(table.optimizer));
  }
  return {settings.begin(), settings.end()};
}

GroupKey group_key(const Table& table, const Placement& placement, int64_t ids_per_batch) {
  const ExchangeTraits& traits = traits_of(placement.exchange);
  if (traits.row_tile > 0) {
    const int64_t padded = round_up(table.width(), traits.row_tile);
    return {update_settings(table.optimizer), traits.kind, padded, padded, 1, &format_of(table)};
  }
  const int64_t width = ceil_div(table.width(), placement.column_parts);
  const int64_t row_cells = has_row_state(table.optimizer) ? placement.column_parts : 1;
  return {arena_kind(table.optimizer),
          traits.settle != nullptr ? traits.settle(table.device_rows(), ids_per_batch) : traits.kind,
          width,
          row_cells > 1 ? table.width() : width,
          row_cells,
          &format_of(table),
          table.is_indexed(),
          table.is_scanned ? std::optional(table.node) : std::nullopt,
          table.is_swept};
}

bool Layout::addressable() const {
  const auto small = [](int64_t count) { return count < kMostAddressed; };
  return std::ranges::all_of(arenas, small, &Arena::lines) &&
         std::ranges::all_of(groups, [&](const Group& group) { return std::ranges::all_of(group.rows, small); });
}

const Trial* Layout::trial() const {
  const auto found = std::ranges::find_if(groups, [](const Group& group) { return group.traits().trial != nullptr; });
  return found == groups.end() ? nullptr : found->traits().trial;
}

Layout make_layout(const Model& model, const Step& step, const Plan& plan) {
  Layout layout{.lanes = plan.cluster.chip.lanes};
  assign_groups(model, plan, layout);
  for (Group& group : layout.groups)
    (group.traits().row_tile > 0 ? number_rows_on_cores : number_rows)(model, plan, group, layout.tables);
  for (const bool per_row : {false, true}) stack_groups(plan, layout, per_row);
  list_buffers(model, step, plan, layout);
  return layout;
}

std::vector<Shard> shards_on(const Model& model, const Plan& plan, const Layout& layout, int64_t device) {
  std::vector<Shard> shards;
  for (const Group& group : layout.groups) {
    for (const int64_t t : group.tables) {
      const Sizes& first_rows = layout.tables[t].first_rows;
      for (const Cell& cell : cells_on(plan.tables[t], model.tables[t].device_shape(), device, plan.mesh.devices())) {
        const int64_t cores = plan.tables[t].cores;
        const int64_t of_core = cell.index % cores * (group.rows[device] / cores);
        shards.push_back({t, cell, of_core + first_rows[first_rows.size() == 1 ? 0 : cell.index]});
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

int64_t rows_on_a_core(const Table& table, const Placement& placement) {
  return round_up(ceil_div(table.device_rows(), placement.row_parts), traits_of(placement.exchange).row_tile);
}

Cause cause_of(const Model& model, const Group& group) {
  const std::string& first = model.tables[group.tables[0]].name;
  if (group.tables.size() > 1)
    return {fmt::format("{} and {}", first, counted(std::ssize(group.tables) - 1, "more table")), Cause::Kind::Tables};
  return {model.ops.contains(first) ? "the table " + first : first, Cause::Kind::Tables};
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
