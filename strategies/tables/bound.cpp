#include "strategies/tables/bound.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "strategies/in_parallel.h"
#include "strategies/tables/group_bound.h"

namespace shardwright {
namespace {

/// The levels of the busiest device that are tried, as a geometric series down from twice the scale.
constexpr int kLevels = 24;
constexpr double kLevelRatio = 1.2;
constexpr int kMemoryPrices = 12;
constexpr double kMemoryPriceRatio = 3;

/// A table's forms under one exchange that no other beats in every respect.
struct Unbeaten {
  std::vector<LinearCost> forms;
  double latency = INFINITY;
};

/// Tables that are alike.
struct Kind {
  double count = 0;
  std::vector<Unbeaten> by_exchange;
  /// Each with the exchange and the width of its group.
  std::vector<std::pair<std::pair<Exchange, int64_t>, FormInGroup>> in_groups;
};

/// Those that a group can have. A set of them is a number with a bit for each.
std::vector<Exchange> settled_exchanges() {
  std::vector<Exchange> found;
  for (const ExchangeRules* rules : all_exchanges()) {
    if (rules->traits.settle == nullptr) found.push_back(rules->traits.kind);
  }
  return found;
}

void keep_unbeaten(std::vector<LinearCost>& forms) {
  std::stable_sort(forms.begin(), forms.end(), [](const auto& a, const auto& b) { return a.seconds() < b.seconds(); });
  std::vector<LinearCost> kept;
  for (const LinearCost& form : forms) {
    const auto beats = [&](const LinearCost& other) {
      return other.even <= form.even && other.peak <= form.peak && other.mean_bytes <= form.mean_bytes;
    };
    if (std::none_of(kept.begin(), kept.end(), beats)) kept.push_back(form);
  }
  forms = std::move(kept);
}

/// More column parts of the same width only cost more. A run of row counts is stood for by the best of both its ends.
/// The last run has more cells than there are devices, which only a pin can ask for.
void add_forms(const Model& model, const TableCost& cost, int64_t t, const Candidates& candidates,
               const Cluster& cluster, Kind& kind) {
  const Table& table = model.tables[t];
  const auto capacity = static_cast<double>(cluster.memory_bytes());
  const std::vector<Exchange> exchanges = settled_exchanges();
  kind.by_exchange.resize(exchanges.size());
  const auto add = [&](Placement form) {
    if (!allows(table, candidates, form, kInt64Max)) return;
    const LinearPricer pricer(model, cost, t, form, cluster.chip.lanes);
    auto& [forms, latency] = kind.by_exchange[position_in(exchanges, pricer.exchange())];
    if (!cost.demand(t).fusions.empty()) latency = std::min(latency, pricer.latency());
    const LinearCost whole = pricer.price(form);
    const auto keep = [&](const LinearCost& least, const LoadSeconds& loads) {
      forms.push_back(least);
      const double sweeps = cost.prices().seconds(cost.sweep_usage(table.optimizer, least.mean_bytes));
      kind.in_groups.emplace_back(std::pair(pricer.exchange(), cost.key(t, form).width),
                                  FormInGroup{0, least.even + sweeps, least.mean_bytes, loads});
    };
    if (form.is_even()) {
      if (whole.cell_bytes + cost.least_temporary_bytes(t, form) <= capacity) keep(whole, pricer.by_load(form));
      return;
    }
    const int64_t most = std::min(table.device_rows(), cost.devices() / form.column_parts);
    Sizes ends = form.pools() ? row_counts(most) : Sizes{};
    ends.push_back(table.device_rows());
    int64_t fewest = 1;
    for (const int64_t row_parts : ends) {
      form.row_parts = fewest;
      if (!allows(table, candidates, form, kInt64Max)) break;
      LinearCost least = pricer.price(form);
      LoadSeconds loads = pricer.by_load(form);
      // Rounding up makes more parts no smaller together than the whole, but not each count smaller than the next.
      least.mean -= cost.prices().seconds(cost.sweep_usage(table.optimizer, least.mean_bytes - whole.mean_bytes));
      least.mean_bytes = whole.mean_bytes;
      form.row_parts = row_parts;
      const LinearCost finest = pricer.price(form);
      least.even = finest.even;
      least.peak = std::max(finest.peak, least.mean);
      std::ranges::transform(pricer.by_load(form).peak, loads.mean, loads.peak.begin(), std::ranges::max);
      if (std::max(finest.cell_bytes, least.mean_bytes) <= capacity) keep(least, loads);
      fewest = row_parts + 1;
    }
  };
  std::ranges::for_each(candidates.even_forms, add);
  for (const int64_t column_parts : column_counts(table.width(), table.width())) {
    for (const Exchange exchange : grid_exchanges()) add({.column_parts = column_parts, .exchange = exchange});
  }
  for (Unbeaten& own : kind.by_exchange) keep_unbeaten(own.forms);
}

using BySubset = std::vector<double>;

BySubset zero_for_each_subset() { return BySubset(size_t{1} << settled_exchanges().size()); }

/// For each set of exchanges, the sum over the tables of their cheapest form, among those with a peak up to `level`.
BySubset cheapest(const std::vector<Kind>& kinds, double level, double weight, double per_byte) {
  BySubset sums = zero_for_each_subset();
  BySubset least(sums.size(), INFINITY);
  for (const Kind& kind : kinds) {
    for (size_t exchange = 0; exchange < kind.by_exchange.size(); ++exchange) {
      double own = INFINITY;
      for (const LinearCost& form : kind.by_exchange[exchange].forms) {
        if (form.peak <= level) own = std::min(own, form.even + weight * form.mean + per_byte * form.mean_bytes);
      }
      const size_t bit = size_t{1} << exchange;
      for (size_t subset = 0; subset < bit; ++subset) least[subset | bit] = std::min(least[subset], own);
    }
    for (size_t subset = 0; subset < sums.size(); ++subset) sums[subset] += kind.count * least[subset];
  }
  return sums;
}

/// For plans whose highest peak is from `low` to `high`.
BySubset bound_between(const std::vector<Kind>& kinds, double low, double high, double scale, double capacity) {
  BySubset bounds = zero_for_each_subset();
  for (const double weight : {1.0, 0.5, 0.0}) {
    double per_byte = 100 * scale / capacity;
    for (int price = 0; price <= kMemoryPrices; ++price) {
      per_byte = price == kMemoryPrices ? 0 : per_byte / kMemoryPriceRatio;
      const BySubset sums = cheapest(kinds, high, weight, per_byte);
      for (size_t subset = 0; subset < sums.size(); ++subset)
        bounds[subset] = std::max(bounds[subset], sums[subset] + (1 - weight) * low - per_byte * capacity);
    }
  }
  return bounds;
}

std::vector<LikeTables> with_groups_numbered(const std::vector<Kind>& kinds) {
  std::map<std::pair<Exchange, int64_t>, int64_t> numbers;
  return collect(kinds, [&](const Kind& kind) {
    LikeTables like{kind.count};
    for (const auto& [group, form] : kind.in_groups)
      like.forms.emplace_back(form).group = numbers.emplace(group, numbers.size()).first->second;
    return like;
  });
}

}  // namespace

double table_lower_bound(const Model& model, const TableCost& cost, const std::vector<Candidates>& candidates,
                         const Cluster& cluster) {
  std::map<int64_t, double> counts;
  for (const int64_t first : first_alike(model, cost, candidates)) ++counts[first];
  const std::vector<std::pair<int64_t, double>> firsts(counts.begin(), counts.end());
  std::vector<Kind> kinds(firsts.size());
  in_parallel(size_t{0}, kinds.size(), [&](size_t k) {
    kinds[k].count = firsts[k].second;
    add_forms(model, cost, firsts[k].first, candidates[firsts[k].first], cluster, kinds[k]);
  });
  const double scale = cheapest(kinds, INFINITY, 1, 0).back();
  if (scale == 0 || std::isinf(scale)) return scale;

  // A table that is never looked up can have an exchange without paying for it.
  BySubset latency = zero_for_each_subset();
  const bool all_used =
      std::all_of(firsts.begin(), firsts.end(), [&](const auto& kind) { return cost.demand(kind.first).entries > 0; });
  for (size_t exchange = 0; exchange < kinds[0].by_exchange.size() && all_used; ++exchange) {
    double least = INFINITY;
    for (const Kind& kind : kinds) least = std::min(least, kind.by_exchange[exchange].latency);
    for (size_t subset = 0; subset < latency.size(); ++subset)
      latency[subset] += (subset >> exchange & 1) != 0 ? least : 0;
  }
  std::array<double, kLevels + 1> bounds{};
  in_parallel(0, kLevels + 1, [&](int i) {
    const auto level = [&](int step) { return 2 * scale / std::pow(kLevelRatio, step); };
    BySubset between = bound_between(kinds, i == kLevels ? 0 : level(i), i == 0 ? INFINITY : level(i - 1), scale,
                                     static_cast<double>(cluster.memory_bytes()));
    for (size_t subset = 0; subset < latency.size(); ++subset) between[subset] += latency[subset];
    bounds[i] = *std::min_element(between.begin(), between.end());
  });
  return std::max(std::ranges::min(bounds),
                  bound_by_groups(with_groups_numbered(kinds), static_cast<double>(cluster.memory_bytes()), scale));
}

}  // namespace shardwright
