#include "strategies/tables/linear_cost.h"

#include <map>
#include <tuple>

namespace shardwright {

LinearPricer::LinearPricer(const Model& model, const TableCost& cost, int64_t table, const Placement& form,
                           int64_t lanes)
    : table_(model.tables[table]), cost_(cost), index_(table), lanes_(lanes) {
  const GroupShape shape = cost.shape(cost.key(table, form));
  exchange_ = shape.key.exchange;
  const auto load_of = [&](const EvenLoad& even, double asked, double entries, double results) {
    GroupLoad load{even, asked, cost.demand(table).fusions};
    for (FusedDemand& fusion : load.fusions)
      fusion = {fusion.number, entries * fusion.entries, results * fusion.results};
    return load;
  };
  const auto seconds = [&](const GroupLoad& load) { return cost.prices().seconds(cost.least_usage(shape, load)); };
  EvenLoad even = cost.share(table, form).even;
  even.scanned = 0;  // It depends on the row parts.
  fixed_.even = seconds(load_of(even, 0, 0, 0));
  per_asked_ = seconds(load_of({}, 1, 0, 0));
  padding_ = cost.least_padding(shape, table, form);
  fixed_.entries = seconds(load_of({}, 0, 1, 0));
  fixed_.results = seconds(load_of({}, 0, 0, 1));
  per_byte_ = cost.prices().seconds(cost.sweep_usage(table_.optimizer, 1));
  latency_ =
      cost.prices().seconds(Resource::Collectives, cost.usage(shape, load_of({}, 0, 0, 0), {})[Resource::Collectives]);
}

LinearCost LinearPricer::price(const Placement& form) const {
  const auto devices = static_cast<double>(cost_.devices());
  const double spread = form.is_even() ? 1 : static_cast<double>(form.cells()) / devices;
  const auto [demand, even, asked] = cost_.share(index_, form);
  LinearCost result = fixed_;
  if (even.scanned > 0)
    result.even +=
        cost_.prices().seconds(cost_.least_usage(cost_.shape(cost_.key(index_, form)), {{.scanned = even.scanned}}));
  result.cell_bytes = cell_bytes(table_, form, lanes_);
  result.mean_bytes = result.cell_bytes * spread;
  const double each = fixed_.entries + fixed_.results + per_asked_ * asked.each + per_byte_ * result.cell_bytes;
  result.peak = each + per_asked_ * asked.first;
  result.mean = each * spread + per_asked_ * asked.first * static_cast<double>(form.column_parts) / devices;
  return result;
}

LoadSeconds LinearPricer::by_load(const Placement& form) const {
  const auto devices = static_cast<double>(cost_.devices());
  const double spread = form.is_even() ? 1 : static_cast<double>(form.cells()) / devices;
  const LoadDelta asked = cost_.share(index_, form).asked;
  const double first_parts = static_cast<double>(form.column_parts) / devices;
  const double per_asked = per_asked_ * padding_;
  return {.mean = {per_asked * (asked.each * spread + asked.first * first_parts), fixed_.entries * spread,
                   fixed_.results * spread},
          .peak = {per_asked * (asked.each + asked.first), fixed_.entries, fixed_.results}};
}

Sizes first_alike(const Model& model, const TableCost& cost, const std::vector<Candidates>& candidates) {
  // A group's key has all that a table's cost takes from its optimizer and its precision.
  std::map<std::tuple<Sizes, std::vector<GroupKey>, bool, TableDemand, Candidates>, int64_t> firsts;
  Sizes result;
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    const Table& table = model.tables[t];
    std::vector<GroupKey> keys = {cost.key(t, {})};
    for (const Placement& form : candidates[t].even_forms) keys.push_back(cost.key(t, form));
    result.push_back(
        firsts.try_emplace({table.device_shape(), keys, table.needs_whole_rows(), cost.demand(t), candidates[t]}, t)
            .first->second);
  }
  return result;
}

}  // namespace shardwright
