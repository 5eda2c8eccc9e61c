#include "parallel/tables/exchanges/pool/rules.h"
#include "parallel/blocks/runs.h"

namespace shardwright {
namespace {

double arrays_of_an_entry(const GroupShape& group, const FusedLookups& fusion) {
  return 2.0 + fusion.weighted + fusion.clips + (group.learns && group.settings_differ);
}

/// All that does not depend on the ids: an owner has room for every entry of every lookup that it serves.
void add_fusion(const CostContext& context, const GroupShape& group, const FusedDemand& room, double times,
                Usage& usage) {
  using enum Resource;
  const FusedLookups& fusion = context.fusions.all[room.number];
  const auto batch = static_cast<double>(context.local_batch * context.devices);
  const double entries = batch * room.entries;
  const double results = batch * room.results;
  const auto width = static_cast<double>(group.key.width);
  const double arrays = arrays_of_an_entry(group, fusion);
  context.all_to_all.charge(times * (arrays + (fusion.learner ? 1 : 0)),
                            entries * kWord * (arrays + (fusion.learner ? 1 : 0)), usage);
  usage[SortedKeys] += entries;
  usage[GatheredRows] +=
      static_cast<double>(context.devices) * (arrays * room.entries + (group.learns ? 2 : 1) * room.results);
  store(4 * arrays * entries * kWord +
            results * (group.learns ? group.row_bytes + group.gradient_bytes : group.row_bytes),
        usage);
  if (fusion.keeps_rows()) {
    usage[GatheredRows] += group.learns ? entries * (fusion.takes_max ? 2 : 1) : 0;
    usage[ScatteredRows] += entries * (group.learns && (fusion.takes_max || fusion.learner) ? 2 : 1);
    store(entries * group.row_bytes * (group.learns ? 3 : 2), usage);
  }
  const bool sends_back = group.learns || fusion.learner;
  const double result_bytes = results * kWord * (width + (sends_back ? group.gradient_width : 0));
  store(2 * result_bytes, usage);
  if (fusion.units == 0) {
    context.all_to_all.charge(times * (sends_back ? 2 : 1), result_bytes * group.sum_word / kWord, usage);
  } else {
    usage[flops_in(context.model.matmuls)] +=
        (context.model.loss ? 6 : 2) * results * width * static_cast<double>(fusion.units);
  }
}

}  // namespace

std::string PoolRules::refusal(const Table& table, const TableLimits& limits, const Placement& form) const {
  if (table.is_indexed())
    return "under pool, the order of a sum would depend on where the host has put each row, so resuming would be "
           "inexact";
  if (limits.takes_max && form.row_parts > 1)
    return "under pool, max needs all of a bag's rows on one device, so rows cannot be split";
  if (limits.clips && form.column_parts > 1)
    return "under pool, max_norm needs a whole row on one device, so columns cannot be split";
  if (limits.takes_max && has_row_state(table.optimizer) && form.column_parts > 1)
    return "under pool, rowwise_adagrad needs the winners of max in the whole row, so columns cannot be split";
  return "";
}

Share PoolRules::share(const CostContext& context, const Table& table, const TableDemand& demand,
                       const Placement& placement) const {
  Share share = grid_share(context, table, demand, placement);
  const auto samples = static_cast<double>(context.local_batch);
  const auto devices = static_cast<double>(context.devices);
  const double expected = samples * devices * demand.expected;
  share.even.most = samples * demand.entries * devices;
  share.asked = {expected * (1 - demand.hottest) / static_cast<double>(placement.row_parts), expected * demand.hottest};
  if (context.chip.refuses.run_time_loops) share.asked = {share.even.most};
  return share;
}

std::pair<double, double> PoolRules::rounds(const CostContext& context, const GroupShape& group, const GroupLoad& load,
                                            bool smooth) const {
  // Where a chunk ends changes how a GPU rounds a row's sum, and the owners of its column parts must agree on that.
  if (context.chip.dialect().for_gpu && group.key.row_cells > 1) {
    double room = 1;
    for (const FusedDemand& fusion : load.fusions)
      room += fusion.entries * static_cast<double>(context.local_batch * context.devices);
    return {std::max(room, load.asked), 1};
  }
  return balance_rounds(context, group, load, /*in_lockstep=*/false, smooth);
}

Usage PoolRules::usage(const CostContext& context, const GroupShape& group, const GroupLoad& load, double rows,
                       double rounds) const {
  Usage usage;
  const auto batch = static_cast<double>(context.local_batch * context.devices);
  bool adds_chunks = false;
  for (const FusedDemand& room : load.fusions) {
    adds_chunks = adds_chunks || !context.fusions.all[room.number].keeps_rows();
    add_fusion(context, group, room, std::min(rounds, 1.0), usage);
    if (group.learns && (load.fusions.size() > 1 || context.fusions.all[room.number].learner))
      usage[Resource::SortedKeys] += batch * room.entries;
  }
  store((load.even.results * kWord * static_cast<double>(group.key.width)) * (group.learns ? 2 : 1) +
            3 * kWord * load.even.pieces,
        usage);
  usage[Resource::GatheredRows] += rows * group.lines;
  usage[Resource::ScatteredRows] += adds_chunks ? rows : 0;
  store(2 * rows * group.row_bytes, usage);
  add_rounds(context, group, rounds, usage);
  if (group.learns) add_update(context, group, rows, usage);
  if (group.learns && context.chip.dialect().for_gpu && group.key.row_cells > 1)
    usage[Resource::GatheredRows] += rows * static_cast<double>(gathers_of_scan(std::llround(rows)));
  return usage;
}

double PoolRules::temporary_bytes(const CostContext& context, const GroupShape& group, const GroupLoad& load) const {
  double per_sample = 0;
  for (const FusedDemand& room : load.fusions) {
    per_sample +=
        room.entries * (4 * kWord + (context.fusions.all[room.number].keeps_rows() ? 2 * group.row_bytes : 0)) +
        2 * room.results * group.gradient_bytes;
    // What the programs cannot address counts as too large for any device.
    if (room.entries * static_cast<double>(context.devices) > kMostPiecesOfASample) per_sample += room.entries * 0x1p30;
  }
  return per_sample * static_cast<double>(context.local_batch * context.devices);
}

std::pair<double, double> PoolRules::owner_bytes(const CostContext& context, const GroupShape& group,
                                                 const GroupLoad& load) const {
  const auto width = static_cast<double>(group.key.width);
  double received = 0;
  double sent = 0;
  for (const FusedDemand& room : load.fusions) {
    const FusedLookups& fusion = context.fusions.all[room.number];
    received += kWord * room.entries * arrays_of_an_entry(group, fusion);
    if (fusion.learner) sent += kWord * room.entries;
    if (fusion.units > 0) continue;
    sent += group.sum_word * room.results * width;
    if (group.learns || fusion.learner) received += group.sum_word * room.results * group.gradient_width;
  }
  return {static_cast<double>(context.local_batch) * received, static_cast<double>(context.local_batch) * sent};
}

Messages PoolRules::messages(const GroupTraffic&, double asked) const {
  return {{{"ids_of_all_senders_by_device"}}, {{"ids", asked}}};
}

}  // namespace shardwright
