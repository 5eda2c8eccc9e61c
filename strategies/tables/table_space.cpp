#include "strategies/tables/table_space.h"

#include <algorithm>
#include <map>
#include <set>
#include "strategies/in_parallel.h"

namespace shardwright {
namespace {

/// With this many forms or fewer in the whole model, all are tried.
constexpr size_t kFewForms = 400;
constexpr size_t kBestKept = 8;
constexpr size_t kRowCountsKept = 16;
/// Of tables times devices.
constexpr int64_t kLargestSmallSpace = 4096;

std::vector<Option> price_forms(const Model& model, const TableCost& cost, int64_t t,
                                const std::vector<Placement>& forms, int64_t lanes) {
  std::map<std::pair<Exchange, int64_t>, LinearPricer> pricers;
  std::vector<Option> options;
  for (const Placement& form : forms) {
    const LinearPricer& pricer =
        pricers.try_emplace({form.exchange, form.column_parts}, model, cost, t, form, lanes).first->second;
    options.push_back({form, 0, cost.share(t, form), pricer.price(form)});
  }
  return options;
}

/// Forms whose one cell is too large go, unless all are.
void drop_oversized(const Table& table, const Cluster& cluster, std::vector<Option>& options) {
  const auto drop = [&](auto is_bad) {
    if (!std::all_of(options.begin(), options.end(), is_bad)) std::erase_if(options, is_bad);
  };
  drop([&](const Option& option) { return ceil_div(table.device_rows(), option.form.row_parts) >= kMostAddressed; });
  drop([&](const Option& option) { return option.linear.cell_bytes > static_cast<double>(cluster.memory_bytes()); });
}

/// Keeps the best under several views of how much a busy cell and a large one will hurt.
/// `level` is about what the busiest device will take, and `room` what one can hold.
std::vector<Option> prune(const std::vector<Option>& options, double level, double room, bool thorough) {
  std::set<size_t> kept;
  const auto keep = [&](size_t count, auto applies, auto score) {
    std::vector<std::pair<double, size_t>> ranked;
    for (size_t i = 0; i < options.size(); ++i) {
      if (applies(options[i].form)) ranked.emplace_back(score(options[i].linear), i);
    }
    std::sort(ranked.begin(), ranked.end());
    for (size_t i = 0; i < std::min(count, ranked.size()); ++i) kept.insert(ranked[i].second);
  };
  const auto within = [&](double share) {
    return [=](const LinearCost& cost) {
      return cost.seconds() + std::max(0.0, cost.peak - share * level) +
             level * std::max(0.0, cost.cell_bytes / room - share);
    };
  };
  const auto alone = [](const LinearCost& cost) { return cost.even + cost.peak; };
  const auto size = [](const LinearCost& cost) { return cost.cell_bytes; };
  const auto any = [](const Placement&) { return true; };
  const auto pools = [](const Placement& form) { return form.pools(); };
  for (const ExchangeRules* rules : all_exchanges()) {
    if (rules->traits.is_even)
      keep(1, [&](const Placement& form) { return form.exchange == rules->traits.kind; }, alone);
  }
  keep(kBestKept, pools, within(0.5));
  for (const double share : {1.0, 0.125, 0.03}) keep(2, pools, within(share));
  keep(2, pools, alone);
  // Which count of row parts fills the devices evenly depends on the other tables.
  const auto by_rows = [](const Placement& form) { return form.pools() && form.column_parts == 1; };
  if (thorough) keep(kRowCountsKept, by_rows, [](const LinearCost& cost) { return cost.seconds(); });
  keep(1, any, size);
  keep(1, any, [](const LinearCost& cost) { return cost.mean_bytes; });
  // Under `fetch`, more row parts cost nothing, so only the most are kept for each number of column parts.
  const auto fetches = [&](const Placement& form) { return !form.is_even() && !form.pools(); };
  std::map<int64_t, int64_t> most_rows;
  for (const Option& option : options) {
    int64_t& most = most_rows[option.form.column_parts];
    if (fetches(option.form)) most = std::max(most, option.form.row_parts);
  }
  const auto widest = [&](const Placement& form) {
    return fetches(form) && form.row_parts == most_rows[form.column_parts];
  };
  keep(3, widest, alone);
  keep(1, widest, size);
  keep(2, fetches, alone);
  keep(1, [&](const Placement& form) { return fetches(form) && form.cells() == 1; }, alone);

  return collect(kept, [&](size_t i) { return options[i]; });
}

}  // namespace

TableSpace::TableSpace(const Model& model, const TableCost& cost, std::vector<Candidates> candidates,
                       const Cluster& cluster, const std::vector<std::pair<int64_t, Placement>>& also)
    : cost_(cost),
      candidates_(std::move(candidates)),
      first_alike_(first_alike(model, cost, candidates_)),
      options_(candidates_.size()) {
  const auto all_options = [&](int64_t t) {
    std::vector<Option> options =
        price_forms(model, cost, t, list_forms(model.tables[t], candidates_[t], devices()), cluster.chip.lanes);
    drop_oversized(model.tables[t], cluster, options);
    return options;
  };
  const Placement pooled{.exchange =
                             *std::ranges::find_if(grid_exchanges(), &ExchangeTraits::pools_at_owners, traits_of)};
  double level = 0;
  for (int64_t t = 0; t < tables(); ++t)
    level += LinearPricer(model, cost, t, pooled, cluster.chip.lanes).price(pooled).mean;
  in_parallel(int64_t{0}, tables(), [&](int64_t t) {
    if (first_alike_[t] != t) return;
    options_[t] = all_options(t);
    if (options_[t].size() * options_.size() > kFewForms)
      options_[t] = prune(options_[t], level, static_cast<double>(cluster.memory_bytes()), is_small());
  });
  for (const auto& [t, placement] : also) {
    std::vector<Option>& options = options_[first_alike_[t]];
    Placement form = placement;
    form.devices = {};
    form.first_device = 0;
    if (find(t, form) == nullptr) options.push_back(price_forms(model, cost, t, {form}, cluster.chip.lanes)[0]);
  }

  std::map<GroupKey, int64_t> groups;
  std::map<GroupKey::ArenaKey, int64_t> arenas;
  for (int64_t t = 0; t < tables(); ++t) {
    for (Option& option : options_[t]) {
      const auto [group, new_group] = groups.emplace(cost.key(t, option.form), groups.size());
      option.group = group->second;
      if (!new_group) continue;
      groups_.push_back(cost.shape(group->first));
      const auto [arena, new_arena] = arenas.emplace(group->first.arena_key(), arenas.size());
      arena_of_.push_back(arena->second);
      if (new_arena) arenas_.push_back(group->first.kind);
    }
  }
}

bool TableSpace::is_small() const { return tables() * devices() <= kLargestSmallSpace; }

const Option* TableSpace::find(int64_t table, const Placement& placement) const {
  const std::vector<Option>& all = options(table);
  const auto found = std::ranges::find_if(all, [&](const Option& option) { return same_form(option.form, placement); });
  return found == all.end() ? nullptr : &*found;
}

const Option& TableSpace::option_of(int64_t table, const Placement& placement) const {
  const Option* found = find(table, placement);
  ensure(found != nullptr, "a placement is outside the search's space");
  return *found;
}

}  // namespace shardwright
