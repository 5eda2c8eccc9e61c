#include "parallel/tables/group_cost.h"

#include <algorithm>
#include <cmath>

namespace shardwright {
namespace {

/// Of a round in lockstep, both ways. Any other round has none, but is taken to wait as long as one.
constexpr double kCollectivesPerRound = 5;

/// About what XLA's GPU compiler makes of a round of the lookup, and as many again of the update.
constexpr double kLaunchesPerRound = 12;

double padded_row_bytes(const CostContext& context, const GroupShape& group) {
  return kWord * static_cast<double>(round_up(std::llround(group.gradient_width), context.chip.lanes));
}

double largest_chunk(const CostContext& context, const GroupShape& group, double senders) {
  const double bytes_of_a_place = senders * padded_row_bytes(context, group);
  return std::max(1.0, std::floor(static_cast<double>(context.chip.round_bytes) / bytes_of_a_place));
}

/// Senders stop together, at the first of them to fill its chunk, so the others fall short by about 2√chunk.
double moved_in_lockstep(double chunk) { return std::max(chunk - 2 * std::sqrt(chunk), chunk / 2); }

}  // namespace

void add_update(const CostContext& context, const GroupShape& group, double rows, Usage& usage) {
  const double settings = group.settings_differ ? 1 : 0;
  // A GPU leaves each sum where its row's entries end. Other chips scatter the sums and the rows to the front.
  const double moved = context.chip.dialect().for_gpu ? 0 : 1;
  usage[Resource::GatheredRows] += rows * (1 + group.updated_lines + 3 * settings);
  usage[Resource::ScatteredRows] += rows * (group.updated_lines + moved * (2 + settings));
  store(rows * ((2 + moved) * group.gradient_bytes + 2 * group.updated_lines / group.lines * group.row_bytes), usage);
}

void add_rounds(const CostContext& context, const GroupShape& group, double rounds, Usage& usage) {
  if (context.chip.launch_seconds > 0) usage[Resource::Launches] += rounds * kLaunchesPerRound * (group.learns ? 2 : 1);
}

void add_local_pooling(const GroupShape& group, const EvenLoad& even, double gathers, Usage& usage) {
  usage[Resource::GatheredRows] += even.pieces * gathers + (group.learns ? even.ragged : 0);
  usage[Resource::ScatteredRows] += even.ragged;
  store((even.pieces + even.results) * group.row_bytes * (group.learns ? 2 : 1), usage);
}

Share grid_share(const CostContext& context, const Table& table, const TableDemand& demand,
                 const Placement& placement) {
  const auto samples = static_cast<double>(context.local_batch);
  const auto rows = static_cast<double>(table.device_rows());
  const auto column_parts = static_cast<double>(placement.column_parts);
  const double entries = samples * demand.entries;
  const double most = std::min(entries, static_cast<double>(ceil_div(table.device_rows(), placement.row_parts)));
  return {&demand,
          {.pieces = entries * column_parts,
           .ragged = samples * demand.ragged * column_parts,
           .results = samples * demand.results * column_parts,
           .uniques = std::min(entries, rows) * column_parts,
           .rows = placement.replicated() ? rows : 0,
           .most = most},
          // Rounds whose count is fixed must have room for any ids.
          {context.chip.refuses.run_time_loops ? most : demand.distinct / static_cast<double>(placement.row_parts)}};
}

std::pair<double, double> balance_rounds(const CostContext& context, const GroupShape& group, const GroupLoad& load,
                                         bool in_lockstep, bool smooth) {
  const double senders = in_lockstep ? static_cast<double>(context.devices) : 1;
  const double row_bytes = padded_row_bytes(context, group);
  const double row_seconds = 4 * (context.chip.gather_row_seconds + context.chip.scatter_row_seconds) +
                             context.chip.sort_key_seconds + 2 * row_bytes / context.chip.link_bandwidth;
  const double latency = (in_lockstep ? kCollectivesPerRound : 1) * context.chip.collective_seconds +
                         2 * kLaunchesPerRound * context.chip.launch_seconds;
  const double balanced = std::sqrt(2 * load.asked * latency / (senders * row_seconds));
  const double most = std::max(load.even.most, std::ceil(load.asked));
  const double largest = std::max(1.0, std::min(most, largest_chunk(context, group, senders)));

  const double wished = load.asked / std::max(balanced, 1.0);
  const double needed = load.asked / (in_lockstep ? moved_in_lockstep(largest) : largest);
  const double count = std::max({1.0, smooth ? wished : std::round(wished), smooth ? needed : std::ceil(needed)});
  const double root = 1 + std::sqrt(1 + load.asked / (in_lockstep ? count : 1));
  const double roomy = root * root / (in_lockstep ? 1 : count);
  const double chunk = std::min(largest, smooth ? roomy + 4 : std::ceil(roomy / 8) * 8);
  return {chunk, chunk >= most ? 1 : count};
}

double least_padding_in_lockstep(const CostContext& context, const GroupShape& group, const Share& whole) {
  const double largest = largest_chunk(context, group, static_cast<double>(context.devices));
  // A single round needs no more than room for any ids.
  return std::clamp(whole.asked.each > 0 ? whole.even.most / whole.asked.each : 1, 1.0,
                    largest / moved_in_lockstep(largest));
}

}  // namespace shardwright
