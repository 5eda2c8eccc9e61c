#include "strategies/baselines.h"

#include <algorithm>
#include <cmath>

namespace shardwright {
namespace {

Placement nearest_form(Baseline baseline, bool pools, const Table& table, const Candidates& candidates,
                       int64_t devices) {
  Placement wish;
  if (baseline == Baseline::RowWise) wish.row_parts = std::min(table.device_rows(), devices);
  if (baseline == Baseline::ColumnWise) wish.column_parts = std::min(table.width(), devices);
  for (const Exchange exchange : {pools ? Exchange::Pool : Exchange::Fetch, Exchange::Fetch}) {
    wish.exchange = baseline == Baseline::DataParallel ? Exchange::Replicated : exchange;
    if (allows(table, candidates, wish, devices)) return wish;
  }
  const auto distance = [&](const Placement& form) {
    const auto apart = [](int64_t a, int64_t b) { return std::abs(std::log2(a) - std::log2(b)); };
    return std::tuple(traits_of(form.exchange).trial != nullptr, form.replicated(),
                      apart(form.row_parts, wish.row_parts) + apart(form.column_parts, wish.column_parts),
                      form.pools() != pools);
  };
  return std::ranges::min(list_forms(table, candidates, devices), {}, distance);
}

/// What the baseline balances over the devices.
double weight(Baseline baseline, const Table& table, const TableDemand& demand) {
  if (baseline == Baseline::RoundRobin) return 1;
  if (baseline == Baseline::GreedyLookup) return demand.expected * static_cast<double>(table.width());
  return static_cast<double>(product(table.device_shape()));
}

}  // namespace

const Choices<Baseline>& baselines() {
  static const Choices<Baseline> kBaselines = {
      {"data_parallel", Baseline::DataParallel}, {"row_wise", Baseline::RowWise},
      {"column_wise", Baseline::ColumnWise},     {"table_wise_round_robin", Baseline::RoundRobin},
      {"greedy_size", Baseline::GreedySize},     {"greedy_lookup", Baseline::GreedyLookup},
      {"separate", Baseline::Separate}};
  return kBaselines;
}

std::vector<Placement> place_as(Baseline baseline, bool pools, const Model& model, const TableCost& cost,
                                const std::vector<Candidates>& candidates) {
  const int64_t devices = cost.devices();
  std::vector<std::pair<bool, double>> urgency;
  for (int64_t t = 0; t < std::ssize(model.tables); ++t)
    urgency.emplace_back(!candidates[t].devices.empty(), weight(baseline, model.tables[t], cost.demand(t)));

  std::vector<Placement> placements(model.tables.size());
  std::vector<double> loads(devices);
  for (const int64_t t : descending_order(urgency)) {
    Placement& placement = placements[t] = nearest_form(baseline, pools, model.tables[t], candidates[t], devices);
    Sizes chosen = candidates[t].devices;
    if (placement.replicated()) continue;
    if (chosen.empty() && (placement.cells() == devices || placement.is_even())) {
      placement.first_device = t % devices;
      continue;
    }
    if (chosen.empty()) {
      chosen = candidates[t].within.empty() ? first_integers(devices) : candidates[t].within;
      std::nth_element(chosen.begin(), chosen.begin() + placement.cells() - 1, chosen.end(),
                       [&](int64_t a, int64_t b) { return std::pair(loads[a], a) < std::pair(loads[b], b); });
      chosen = Sizes(chosen.begin(), chosen.begin() + placement.cells());
      std::sort(chosen.begin(), chosen.end());
    }
    for (const int64_t device : chosen) loads[device] += urgency[t].second / static_cast<double>(placement.cells());
    placement = place_on(placement, std::move(chosen), devices);
  }
  return placements;
}

}  // namespace shardwright
