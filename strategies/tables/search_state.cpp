#include "strategies/tables/search_state.h"

#include <algorithm>
#include <utility>

namespace shardwright {
namespace {

/// In seconds: more than any step that is worth planning.
constexpr double kOverBudget = 1e6;
constexpr NormOrder kMemoryNorm{4};

}  // namespace

SearchState::SearchState(const TableSpace& space, Budget budget, double per_byte)
    : space_(space),
      budget_(std::move(budget)),
      per_byte_(per_byte),
      assignments_(space.tables()),
      groups_(space.groups().size()),
      arenas_(space.arenas().size(), DeviceLoads(space.devices())),
      burdens_(space.devices()) {
  for (const Optimizer& kind : space.arenas())
    sweep_prices_.push_back(space.cost().prices().seconds(space.cost().sweep_usage(kind, 1)));
  for (DeviceLoads& arena : arenas_) arena.settle(memory_norm());
}

SearchState SearchState::assigned(const TableSpace& space, const std::vector<Placement>& placements, Budget budget) {
  SearchState state(space, std::move(budget), 0);
  for (int64_t t = 0; t < space.tables(); ++t) state.put(t, {&space.option_of(t, placements[t]), placements[t]});
  return state;
}

SearchState::GroupState& SearchState::group(int64_t index) const {
  std::optional<GroupState>& own = groups_[index];
  if (!own) own.emplace(GroupState{{space_.groups()[index].key.exchange, space_.devices()}}).loads.settle(norm_);
  return *own;
}

SearchState::GroupCost SearchState::price(int64_t group, const GroupLoad& load) const {
  const TableCost& cost = space_.cost();
  const GroupShape& shape = space_.groups()[group];
  const Usage usage =
      norm_.squarings ? cost.smooth_usage(shape, load) : cost.usage(shape, load, cost.rounds(shape, load));
  return {cost.prices().seconds(usage), cost.temporary_bytes(shape, load)};
}

SearchState::Total SearchState::total_with(int64_t group, GroupCost before, GroupCost after) const {
  Total total = total_;
  total.seconds += after.seconds - before.seconds;
  for (size_t m = 0; m < budget_.moments.size(); ++m)
    total.bytes[m] += budget_.moments[m].share(group) * (after.bytes - before.bytes);
  return total;
}

void SearchState::set_norm(NormOrder norm) {
  norm_ = norm;
  total_ = {};
  for (int64_t g = 0; g < std::ssize(groups_); ++g) {
    if (!groups_[g]) continue;
    groups_[g]->loads.settle(norm);
    const GroupCost cost = groups_[g]->cost = price(g, groups_[g]->loads.load());
    total_ = total_with(g, {}, cost);
  }
}

/// Under a fine and the exact costs, only the fullest device counts, which is quicker to follow.
NormOrder SearchState::memory_norm() const { return fine_ && norm_.squarings == 0 ? NormOrder{} : kMemoryNorm; }

void SearchState::set_fine(std::optional<double> fine) {
  if (std::exchange(fine_, fine).has_value() == fine.has_value()) return;
  for (DeviceLoads& arena : arenas_) arena.settle(memory_norm());
}

void SearchState::change(const Assignment& assignment, int64_t sign) {
  const Option& option = *assignment.option;
  const LinearCost& linear = option.linear;
  const int64_t arena = space_.arena_of(option.group);
  GroupState& own = group(option.group);
  own.loads.add(option.share, assignment.placement, sign);
  own.tables += sign;
  own.even += static_cast<double>(sign) * linear.even;
  own.mean += static_cast<double>(sign) * (linear.mean - sweep_prices_[arena] * linear.mean_bytes);
  arenas_[arena].add(assignment.placement, {linear.cell_bytes}, static_cast<double>(sign));
}

void SearchState::settle(int64_t index) {
  GroupState& own = group(index);
  own.loads.settle(norm_);
  const GroupCost before = std::exchange(own.cost, price(index, own.loads.load()));
  total_ = total_with(index, before, own.cost);
  arenas_[space_.arena_of(index)].settle(memory_norm());
}

void SearchState::put(int64_t table, Assignment assignment) {
  change(assignment, 1);
  settle(assignment.option->group);
  assignments_[table] = std::move(assignment);
}

Assignment SearchState::lift(int64_t table) {
  change(assignments_[table], -1);
  settle(assignments_[table].option->group);
  return std::exchange(assignments_[table], {});
}

void SearchState::reassign(std::vector<std::pair<int64_t, Assignment>>& assignments) {
  unsettled_.clear();
  for (auto& [table, assignment] : assignments) {
    if (assignment == assignments_[table]) continue;
    change(assignments_[table], -1);
    change(assignment, 1);
    for (const int64_t index : {assignments_[table].option->group, assignment.option->group}) {
      if (!contains(unsettled_, index)) unsettled_.push_back(index);
    }
    std::swap(assignments_[table], assignment);
  }
  for (const int64_t index : unsettled_) settle(index);
}

Objective SearchState::evaluate(const Total& total, int64_t arena, std::optional<ArenaLevel> changed) const {
  Objective objective{.seconds = total.seconds};
  for (size_t m = 0; m < budget_.moments.size(); ++m)
    objective.bytes = std::max(objective.bytes, budget_.moments[m].fixed + total.bytes[m]);
  double level = objective.bytes;
  for (int64_t a = 0; a < std::ssize(arenas_); ++a) {
    const ArenaLevel own = a == arena && changed ? *changed : ArenaLevel{arenas_[a].peak(), arenas_[a].level()};
    objective.seconds += sweep_prices_[a] * own.peak;
    objective.arena_bytes += own.peak;
    objective.bytes += own.peak;
    level += own.level;
  }
  objective.score = objective.seconds + (norm_.squarings ? per_byte_ * level : 0);
  if (objective.bytes <= budget()) return objective;
  // The level still falls when one of two full devices is relieved.
  objective.score =
      fine_ ? objective.score + *fine_ * (objective.bytes - budget()) : kOverBudget * (objective.bytes + level);
  return objective;
}

Objective SearchState::objective() const { return evaluate(total_, 0, std::nullopt); }

Objective SearchState::objective_with(const Assignment& assignment) const {
  const Option& option = *assignment.option;
  const GroupState& own = group(option.group);
  const GroupCost cost = price(option.group, own.loads.load_with(option.share, assignment.placement));
  const int64_t arena = space_.arena_of(option.group);
  const LoadDelta bytes{option.linear.cell_bytes};
  return evaluate(total_with(option.group, own.cost, cost), arena,
                  ArenaLevel{arenas_[arena].peak_with(assignment.placement, bytes),
                             arenas_[arena].level_with(assignment.placement, bytes)});
}

double SearchState::waste(int64_t group) const {
  const GroupState& own = *groups_[group];
  return std::max(0.0, own.cost.seconds - own.even - own.mean);
}

/// A cell's work may hide in what the group's devices already wait for, but no more than that.
double SearchState::least_added(const Option& option) const {
  const LinearCost& linear = option.linear;
  const std::optional<GroupState>& own = groups_[option.group];
  const double uneven = own ? own->cost.seconds - own->even : 0;
  const double sweep = sweep_prices_[space_.arena_of(option.group)];
  const double spread = linear.mean - sweep * linear.mean_bytes + (own ? own->mean : 0);
  const double busiest = norm_.squarings ? 0 : linear.peak - sweep * linear.cell_bytes;
  return linear.even + std::max(0.0, std::max(spread, busiest) - uneven);
}

/// A cell costs a device the more, the nearer it brings each of the device's loads to the top.
void SearchState::rank_by_time(const Option& option) const {
  const auto weigh = [&](const DeviceLoads& loads, double delta, double seconds) {
    if (delta <= 0) return;
    const double scale = 1 / (loads.peak() + delta);
    for (size_t device = 0; device < burdens_.size(); ++device) {
      const double ratio = (loads.amounts()[device] + delta) * scale;
      burdens_[device] += seconds * ratio * ratio * ratio * ratio;
    }
  };
  const GroupLoads& loads = group(option.group).loads;
  const LinearCost& linear = option.linear;
  weigh(loads.asked(), option.share.asked.each + option.share.asked.first,
        linear.peak - linear.entries - linear.results);
  for (const FusedDemand& demand : option.share.demand->fusions) {
    const auto fusion = loads.fusions().find(demand.number);
    if (!option.form.pools() || fusion == loads.fusions().end()) continue;
    weigh(fusion->second.entries, demand.entries, linear.entries * demand.entries / option.share.demand->entries);
    weigh(fusion->second.results, demand.results, linear.results * demand.results / option.share.demand->results);
  }
}

Placement SearchState::choose_devices(int64_t table, const Option& option, bool by_memory) const {
  const Placement& form = option.form;
  const DeviceLoads& arena = arenas_[space_.arena_of(option.group)];
  const double cell = option.linear.cell_bytes;
  const double room = budget() - objective().bytes + arena.peak() - cell;
  const double per_byte =
      by_memory ? 1 : std::max(per_byte_, 1e-6 * option.linear.peak / (arena.peak() + cell) + 1e-30);
  for (size_t device = 0; device < burdens_.size(); ++device) {
    const double held = arena.amounts()[device];
    burdens_[device] = held > room ? kOverBudget * (1 + held) : per_byte * cell * held / (arena.peak() + cell);
  }
  if (!by_memory) rank_by_time(option);

  const Sizes& within = space_.candidates(table).within;
  lightest_.clear();
  for (int64_t i = 0; i < (within.empty() ? space_.devices() : std::ssize(within)); ++i) {
    const int64_t device = within.empty() ? i : within[i];
    lightest_.emplace_back(burdens_[device], device);
  }
  if (form.cells() == 1 || form.cells() == space_.devices()) {
    Placement placement = form;
    placement.first_device = std::ranges::min(lightest_).second;
    return placement;
  }
  const auto last = lightest_.begin() + form.cells();
  std::nth_element(lightest_.begin(), last - 1, lightest_.end());
  // The first row part has the commonest id.
  if (form.row_parts > 1) std::nth_element(lightest_.begin(), lightest_.begin() + form.column_parts - 1, last);
  Sizes chosen(form.cells());
  std::transform(lightest_.begin(), last, chosen.begin(), [](const auto& entry) { return entry.second; });
  std::sort(chosen.begin(), chosen.begin() + form.column_parts);
  std::sort(chosen.begin() + form.column_parts, chosen.end());
  return place_on(form, std::move(chosen), space_.devices());
}

std::pair<Assignment, Objective> SearchState::try_option(int64_t table, const Option& option) const {
  const auto tried = [&](Placement placement) {
    Assignment assignment{&option, std::move(placement)};
    const Objective objective = objective_with(assignment);
    return std::pair(std::move(assignment), objective);
  };
  const Sizes& pinned = space_.candidates(table).devices;
  if (option.form.replicated()) return tried(option.form);
  if (std::ssize(pinned) == option.form.cells()) return tried(place_on(option.form, pinned, space_.devices()));
  if (option.form.is_even() || (option.form.cells() == space_.devices() && option.share.asked.first == 0)) {
    // Each table starts on another device, or every table's hottest row would be on device 0.
    Placement placement = option.form;
    placement.first_device = table % space_.devices();
    return tried(std::move(placement));
  }
  std::pair<Assignment, Objective> best = tried(choose_devices(table, option, false));
  if (best.second.bytes <= budget()) return best;
  std::pair<Assignment, Objective> leaner = tried(choose_devices(table, option, true));
  return leaner.second.score < best.second.score ? leaner : best;
}

}  // namespace shardwright
