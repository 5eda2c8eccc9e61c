#include "parallel/tables/table_cost.h"

#include "graph/optimizers/update.h"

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
      demand_(find_demand(model, step, context_.fusions, context_.local_batch)),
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
  for (const Slot& slot : slots_of(key.kind)) updated += slot.per_row ? 1 : lines;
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
          sum_word};
}

Share TableCost::share(int64_t table, const Placement& placement) const {
  return rules_of(placement.exchange).share(context_, context_.model.tables[table], demand_[table], placement);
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

Usage TableCost::sweep_usage(const Optimizer& optimizer, double bytes) const {
  // Two passes: the first reads and writes the slots, and the second reads all and writes the weights.
  // One pass with a dense gradient moves about as much.
  Usage usage;
  if (context_.model.loss && !optimizer.lazy) usage[Resource::MemoryBytes] = bytes * 8 / 3;
  return usage;
}

}  // namespace shardwright
