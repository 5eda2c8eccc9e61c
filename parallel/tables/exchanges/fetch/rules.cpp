#include "parallel/tables/exchanges/fetch/rules.h"

#include <cmath>
#include "parallel/blocks/runs.h"

namespace shardwright {

std::pair<double, double> FetchRules::rounds(const CostContext& context, const GroupShape& group, const GroupLoad& load,
                                             bool smooth) const {
  // Senders can only agree on where to stop in a loop with a run-time count.
  if (context.chip.refuses.run_time_loops) return {std::max(1.0, smooth ? load.asked : std::ceil(load.asked)), 1};
  return balance_rounds(context, group, load, /*in_lockstep=*/true, smooth);
}

double FetchRules::least_padding(const CostContext& context, const GroupShape& group, const Share& whole) const {
  return context.chip.refuses.run_time_loops ? 1 : least_padding_in_lockstep(context, group, whole);
}

Usage FetchRules::usage(const CostContext& context, const GroupShape& group, const GroupLoad& load, double rows,
                        double rounds) const {
  const bool sharded = !traits.replicates;
  Usage usage;
  add_local_pooling(group, load.even, sharded ? 3 : 2, usage);
  if (!sharded && !group.learns) return usage;
  // All devices learn the least or the most of their integers.
  const Collective& agreement = context.chip.refuses.integer_reductions ? context.all_gather : context.all_reduce;
  const double owners = sharded ? static_cast<double>(context.devices) : 1;
  const double uniques = rows * owners;
  const double pieces = load.even.pieces;
  double stages = 1;
  for (size_t i = 1; i < load.fusions.size(); ++i)
    stages += context.fusions.all[load.fusions[i].number].stage != context.fusions.all[load.fusions[i - 1].number].stage
                  ? 1
                  : 0;
  const double routed = pieces * (group.learns && stages > 1 ? 2 : 1);
  const bool agrees_on_rounds = !context.chip.refuses.run_time_loops;
  usage[Resource::SortedKeys] += routed * (owners > 1 && context.chip.refuses.sort_comparators ? 2 : 1);
  usage[Resource::ScatteredRows] += 2 * routed + stages * uniques;
  usage[Resource::GatheredRows] += stages * uniques * (1 + group.lines);
  store((load.even.uniques + 3 * stages * uniques) * group.row_bytes + 12 * kWord * routed, usage);
  add_rounds(context, group, rounds, usage);
  if (sharded) {
    const double once = std::min(rounds, 1.0);
    if (agrees_on_rounds) agreement.charge(stages * once, stages * once * kWord, usage);
    context.all_to_all.charge(
        2 * stages * rounds, stages * uniques * (kWord + group.row_word * static_cast<double>(group.key.width)), usage);
  }
  if (!group.learns) return usage;

  const double settings = group.settings_differ ? 1 : 0;
  const auto cells = static_cast<double>(group.key.row_cells);
  usage[Resource::ScatteredRows] += pieces * (cells > 1 || group.settings_differ ? 2 : 1);
  usage[Resource::GatheredRows] +=
      uniques * (2 + settings + (cells > 1 ? 1 + 2 * cells : 0)) + settings * load.even.uniques;
  store(load.even.uniques * group.row_bytes + uniques * group.gradient_bytes, usage);
  if (agrees_on_rounds) agreement.charge(rounds, rounds * owners * kWord, usage);
  (sharded ? context.all_to_all : context.all_gather)
      .charge((2 + settings) * rounds, uniques * (kWord * (1 + settings) + group.sum_word * group.gradient_width),
              usage);
  const double received = rows * static_cast<double>(context.devices);
  usage[Resource::SortedKeys] += context.devices > 1 ? received : 0;
  add_update(context, group, received, usage);
  if (context.chip.dialect().for_gpu && context.devices > 1 && (cells > 1 || group.key.indexed))
    usage[Resource::GatheredRows] += received * static_cast<double>(gathers_of_scan(context.devices));
  return usage;
}

double FetchRules::temporary_bytes(const CostContext& context, const GroupShape& group, const GroupLoad& load) const {
  const EvenLoad& even = load.even;
  const double one_round =
      context.chip.refuses.run_time_loops ? 3 * load.asked * static_cast<double>(context.devices) : 0;
  return (even.pieces + even.results + even.uniques) * group.row_bytes + one_round * group.gradient_bytes +
         8 * kWord * even.pieces;
}

std::pair<double, double> FetchRules::owner_bytes(const CostContext&, const GroupShape& group,
                                                  const GroupLoad& load) const {
  const double update = kWord * (group.settings_differ ? 2 : 1) + group.sum_word * group.gradient_width;
  return {load.asked * (kWord + (group.learns ? update : 0)),
          load.asked * group.row_word * static_cast<double>(group.key.width)};
}

Messages FetchRules::messages(const GroupTraffic&, double asked) const {
  return {{{"ids_and_gradient_rows_by_device"}, {"rows_to_each_device", asked}},
          {{"rows_by_device"}, {"ids_and_gradient_rows_from_each_device", asked}}};
}

}  // namespace shardwright
