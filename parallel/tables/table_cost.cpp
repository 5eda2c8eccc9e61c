#include "parallel/tables/table_cost.h"

#include "graph/optimizers/update.h"
#include "parallel/tables/in_shared_memory.h"
#include "parallel/tables/scans/cost.h"

namespace shardwright {
namespace {

Collective among_all(Opcode opcode, const Cluster& cluster) {
  return {opcode, {0}, {{{"all", cluster.devices()}}}, cluster};
}

}  // namespace

TableCost::TableCost(const Model& model, const Step& step, const Cluster& cluster,
                     const std::optional<FirstLayer>& at_owners)
    : context_{model,
               cluster.chip,
               cluster.devices(),
               ceil_div(model.batch, cluster.devices()),
               fuse_lookups(step.graph, step.nodes, at_owners),
               among_all(Opcode::AllToAll, cluster),
               among_all(Opcode::AllGather, cluster),
               among_all(Opcode::AllReduce, cluster)},
      prices_(cluster),
      demand_(find_demand(model, step, context_.fusions, cluster.chip, context_.local_batch)),
      ids_(ids_per_sample(model)) {
  for (const Table& table : model.tables) {
    const auto [kind, is_new] = settings_differ_.try_emplace(arena_kind(table.optimizer));
    if (is_new) kind->second = distinct_settings(model, table.optimizer).size() > 1;
  }
}

GroupKey TableCost::key(int64_t table, const Placement& placement) const {
  return group_key(context_.model.tables[table], placement, product({ids_[table], context_.model.batch}));
}

GroupShape TableCost::shape(const GroupKey& key) const {
  const auto padded = [&](int64_t width) {
    return kWord * static_cast<double>(context_.chip.sublanes > 1 ? round_up(width, context_.chip.lanes) : width);
  };
  const auto lines = static_cast<double>(context_.chip.lines_of_a_row(key.width));
  const double sum_word = context_.model.bfloat16_exchanges ? kWord / 2 : kWord;
  double updated = key.kind.lazy ? lines : 0;
  double slot_bytes = 0;
  for (const Slot& slot : slots_of(key.kind)) {
    updated += slot.per_row ? 1 : lines;
    slot_bytes += kWord * static_cast<double>(round_up(slot.per_row ? 1 : key.width, 16));
  }
  if (needs_dense_gradient(key.kind)) updated = lines;
  const int64_t gradient_width = key.width * (key.row_cells > 1 ? key.row_cells + 1 : 1);
  return {key,
          &rules_of(key.exchange),
          context_.model.loss && !key.kind.is_frozen(),
          key.traits().row_tile == 0 && settings_differ_.at(key.kind),
          lines,
          updated,
          padded(key.width),
          static_cast<double>(gradient_width),
          padded(gradient_width),
          std::min(static_cast<double>(byte_width(key.format->stored)), sum_word),
          sum_word,
          slot_bytes,
          shares_memory(key)};
}

Share TableCost::share(int64_t table, const Placement& placement) const {
  const Exchange settled = placement.replicated() ? key(table, placement).exchange : placement.exchange;
  Share share = rules_of(settled).share(context_, context_.model.tables[table], demand_[table], placement);
  if (context_.chip.shared_memory && shares_memory(key(table, placement)))
    add_shared_memory_load(context_, demand_[table], placement, share.even);
  if (!demand_[table].scans.empty())
    share.even.scanned = rows_to_scan(context_.model.tables[table], placement, devices());
  return share;
}

bool TableCost::shares_memory(const GroupKey& key) const {
  return context_.chip.shared_memory && why_exchanged(context_.model, key, context_.fusions.any_at_owners()).empty();
}

Usage TableCost::usage_for(const GroupShape& group, const GroupLoad& load, double rows, double rounds) const {
  Usage usage = lookup_usage(group, load, rows, rounds);
  if (group.learns && context_.model.clip_norm > 0 && !group.key.swept) {
    // The gradients travel twice, the first time only to be measured.
    GroupShape forward = group;
    forward.learns = false;
    const Usage of_lookups = lookup_usage(forward, load, rows, rounds);
    for (size_t i = 0; i < kResources; ++i) usage.amounts[i] += usage.amounts[i] - of_lookups.amounts[i];
  }
  if (!group.key.scanned) return usage;
  const std::vector<Table>& tables = context_.model.tables;
  const TableDemand& demand = demand_[std::ranges::find(tables, *group.key.scanned, &Table::node) - tables.begin()];
  return usage += scan_usage(context_, group, demand.scans, load.even.scanned, std::min(rounds, 1.0));
}

Usage TableCost::lookup_usage(const GroupShape& group, const GroupLoad& load, double rows, double rounds) const {
  // Most placements take as long in shared memory. This much of their exchange decides among them, since the same
  // programs may also be run by several processes.
  constexpr double kTieBreak = 0.01;
  if (load.fusions.empty()) return {};
  Usage usage = group.rules->usage(context_, group, load, rows, rounds);
  if (!group.shares_memory) return usage;
  const double exchange_seconds = prices_.seconds(usage);
  usage = shared_memory_usage(context_, group, load, std::min(rounds, 1.0));
  usage[Resource::MemoryBytes] += kTieBreak * exchange_seconds / prices_.seconds(Resource::MemoryBytes, 1);
  return usage;
}

Rounds TableCost::rounds(const GroupShape& group, const GroupLoad& load) const {
  const auto [chunk, count] = group.rules->rounds(context_, group, load, false);
  return {static_cast<int64_t>(chunk), static_cast<int64_t>(count)};
}

Usage TableCost::smooth_usage(const GroupShape& group, const GroupLoad& load) const {
  const auto [chunk, count] = group.rules->rounds(context_, group, load, true);
  return usage_for(group, load, count * chunk, count);
}

Usage TableCost::usage(const GroupShape& group, const GroupLoad& load, const Rounds& rounds) const {
  const auto count = static_cast<double>(rounds.count);
  return usage_for(group, load, count * static_cast<double>(rounds.chunk), count);
}

Usage TableCost::least_usage(const GroupShape& group, const GroupLoad& load) const {
  return usage_for(group, load, load.asked, 0);
}

double TableCost::least_padding(const GroupShape& group, int64_t table, Placement form) const {
  form.row_parts = 1;
  return group.rules->least_padding(context_, group, share(table, form));
}

double TableCost::least_temporary_bytes(int64_t table, const Placement& form) const {
  const GroupShape group = shape(key(table, form));
  return group.rules->least_temporary_bytes(context_, group, share(table, form));
}

Usage TableCost::sweep_usage(const Optimizer& optimizer, double bytes) const {
  // Two passes: the first reads and writes the slots, and the second reads all and writes the weights.
  // One pass with a dense gradient moves about as much.
  Usage usage;
  if (context_.model.loss && !optimizer.lazy) usage[Resource::MemoryBytes] = bytes * 8 / 3;
  return usage;
}

}  // namespace shardwright
