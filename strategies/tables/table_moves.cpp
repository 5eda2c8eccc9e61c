#include "strategies/tables/table_moves.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

namespace shardwright {
namespace {

constexpr int64_t kMostInALayer = 32;
constexpr int64_t kMostRecut = 64;
constexpr int64_t kMostInvited = 12;
/// Looking through this many tables takes as long as a step.
constexpr double kTablesPerStep = 64;
/// A layer is off once its group's peak has fallen to this share.
constexpr double kLayerOff = 0.98;

bool has_cell_on(const Placement& placement, int64_t device, int64_t devices) {
  for (int64_t cell = 0; cell < placement.cells() && !placement.is_even(); ++cell) {
    if (placement.device_of(cell, devices) == device) return true;
  }
  return placement.is_even();
}

/// The form in a group with the fewest cells that are each asked for at most that much, or else the finest.
const Option* coarsest_within(const std::vector<Option>& options, int64_t group, double asked) {
  const auto rank = [&](const Option& option) {
    return std::pair(std::max(option.share.asked.each, asked), option.form.cells());
  };
  const Option* best = nullptr;
  for (const Option& option : options) {
    if (option.group == group && (best == nullptr || rank(option) < rank(*best))) best = &option;
  }
  return best;
}

}  // namespace

const Assignment& Mover::former_assignment(int64_t table) const {
  return std::ranges::find(moved_, table, &std::pair<int64_t, Assignment>::first)->second;
}

/// One of the amounts that make a group slow, or its arena large.
const DeviceLoads& Mover::loads(int64_t group, int64_t which) const {
  const GroupLoads& loads = state_.loads(group);
  if (which == 0 && per_byte_ > 0) return state_.arena_loads(group);
  if (which < 2 || !space_.groups()[group].key.traits().pools_at_owners || loads.fusions().empty())
    return loads.asked();
  const auto& fusion = std::next(loads.fusions().begin(), which / 2 % std::ssize(loads.fusions()))->second;
  return which % 2 == 0 ? fusion.entries : fusion.results;
}

/// Cheap forms in other groups come up more often.
const Option& Mover::some_option(int64_t table) {
  const std::vector<Option>& options = space_.options(table);
  const auto rank = [&](const Option& option) {
    return std::pair(option.group == group_of(table), option.linear.with_memory(per_byte_));
  };
  const Option* chosen = &options[below(std::ssize(options))];
  for (int64_t draws = below(5); draws > 0; --draws) {
    const Option& other = options[below(std::ssize(options))];
    if (rank(other) < rank(*chosen)) chosen = &other;
  }
  return *chosen;
}

/// A form in that group. Those with few cells come up more often.
const Option& Mover::some_cut(int64_t table, int64_t group) {
  std::vector<const Option*> cuts;
  for (const Option& option : space_.options(table)) {
    if (option.group == group) cuts.push_back(&option);
  }
  std::ranges::stable_sort(cuts, {}, [](const Option* option) { return option->form.cells(); });
  return *cuts[below(1 + below(std::ssize(cuts)))];
}

/// The assigned tables for which `applies` holds, in a random order.
template <typename Applies>
Sizes Mover::shuffled(Applies applies) {
  Sizes tables;
  for (int64_t t = 0; t < space_.tables(); ++t) {
    if (state_.assignment(t).option == nullptr || !applies(t)) continue;
    tables.push_back(t);
    std::swap(tables.back(), tables[below(std::ssize(tables))]);
  }
  steps_ += static_cast<double>(space_.tables()) / kTablesPerStep;
  return tables;
}

/// Mostly the heaviest first, so that the others fill in around them.
void Mover::arrange(Sizes& lifted) {
  if (one_in(4)) return;
  std::ranges::stable_sort(lifted, std::greater(),
                           [&](int64_t t) { return former_assignment(t).option->linear.with_memory(per_byte_); });
}

Assignment Mover::lift(int64_t table) {
  ++steps_;
  Assignment assignment = state_.lift(table);
  if (std::ranges::count(moved_, table, &std::pair<int64_t, Assignment>::first) == 0)
    moved_.emplace_back(table, assignment);
  return assignment;
}

Sizes Mover::lift_members(int64_t group, int64_t most) {
  Sizes members = shuffled([&](int64_t t) { return group_of(t) == group; });
  members.resize(std::min(std::ssize(members), most));
  for (const int64_t t : members) lift(t);
  return members;
}

/// Lifts tables of the group of `first` from its fullest devices: some number of them, or until its peak falls.
Sizes Mover::lift_layer(int64_t first) {
  const int64_t group = group_of(first);
  const bool alike = one_in(2);
  Sizes members = shuffled([&](int64_t t) { return group_of(t) == group && (!alike || are_alike(t, first)); });
  const int64_t which = below(6);
  const bool by_count = one_in(2);
  const int64_t most = by_count ? 1 + below(std::min(kMostInALayer, std::ssize(members))) : kMostInALayer;
  const double peak = loads(group, which).peak();
  Sizes lifted;
  while (std::ssize(lifted) < most && !members.empty()) {
    const DeviceLoads& now = loads(group, which);
    if (!by_count && !lifted.empty() && now.peak() < kLayerOff * peak) break;
    const int64_t fullest = std::ranges::max_element(now.amounts()) - now.amounts().begin();
    auto next = std::ranges::find_if(
        members, [&](int64_t t) { return has_cell_on(state_.assignment(t).placement, fullest, space_.devices()); });
    if (next == members.end()) next = members.begin();
    lift(lifted.emplace_back(*next));
    members.erase(next);
  }
  return lifted;
}

/// Gives a lifted table its best assignment there, or anywhere if it has none there. `former` wins a draw.
void Mover::place(int64_t table, const Destination& destination, Assignment former) {
  const int64_t home = former_assignment(table).option->group;
  const auto is_open = [&](const Option& option) {
    if (destination.option != nullptr) return &option == destination.option;
    if (destination.group) return option.group == *destination.group;
    return destination.anywhere ||
           (option.group != destination.avoided && (option.group == home || state_.is_used(option.group)));
  };
  const auto extra = [&](const Option& option) {
    return hidden_ * option.linear.mean + per_byte_ * option.linear.mean_bytes;
  };
  const std::vector<Option>& options = space_.options(table);
  const bool any = former.option != nullptr || std::ranges::any_of(options, is_open);
  const double without = state_.objective().score;
  ranked_.clear();
  for (const Option& option : options) {
    if (!any || is_open(option)) ranked_.emplace_back(without + state_.least_added(option) + extra(option), &option);
  }
  std::ranges::sort(ranked_);

  Assignment best = std::move(former);
  double least = best.option == nullptr ? INFINITY : state_.objective_with(best).score + extra(*best.option);
  for (const auto& [bound, option] : ranked_) {
    if (!is_lower(bound, least)) break;
    ++steps_;
    auto [assignment, objective] = state_.try_option(table, *option);
    if (!is_lower(objective.score + extra(*option), least)) continue;
    least = objective.score + extra(*option);
    best = std::move(assignment);
  }
  state_.put(table, std::move(best));
}

void Mover::reconsider(const Sizes& tables) {
  for (const int64_t t : tables) place(t, {}, lift(t));
}

/// Tables of other groups take the room that a group has.
void Mover::invite(int64_t group) {
  Sizes guests = shuffled([&](int64_t t) {
    return group_of(t) != group && std::ranges::any_of(space_.options(t), [&](const Option& option) {
             return option.group == group && state_.least_added(option) < state_.assignment(t).option->linear.seconds();
           });
  });
  guests.resize(std::min(std::ssize(guests), kMostInvited));
  for (const int64_t t : guests) place(t, {.group = group}, lift(t));
}

/// Puts lifted tables down in a group, with about that many cells in all: evenly, or else at random.
void Mover::share_cells(const Sizes& tables, int64_t group, int64_t cells) {
  const bool evenly = !one_in(3);
  std::vector<std::pair<const Option*, int64_t>> cuts;
  for (const int64_t t : tables) {
    const int64_t left = std::ssize(tables) - std::ssize(cuts);
    const int64_t fair = std::max<int64_t>(1, cells / left);
    const int64_t wished = evenly || left == 1 ? fair : 1 + below(2 * fair);
    const auto distance = [&](const Option& option) {
      return std::tuple(option.group != group, option.form.cells() > wished, std::abs(option.form.cells() - wished));
    };
    cells -= cuts.emplace_back(&*std::ranges::min_element(space_.options(t), {}, distance), t).first->form.cells();
  }
  std::ranges::stable_sort(cuts, std::greater(), [](const auto& cut) { return cut.first->linear.peak; });
  for (const auto& [option, t] : cuts) place(t, {.option = option});
}

/// One cell goes to another device, and a cell that is there may take its place.
void Mover::move_cell(int64_t first) {
  const int64_t devices = space_.devices();
  const auto is_loose = [&](int64_t t) {
    const Candidates& candidates = space_.candidates(t);
    return !state_.assignment(t).placement.is_even() && candidates.devices.empty() && candidates.within.empty();
  };
  if (!is_loose(first)) {
    move_few(first);
    return;
  }
  const Placement& placement = state_.assignment(first).placement;
  const int64_t from = placement.device_of(one_in(2) ? 0 : below(placement.cells()), devices);
  const int64_t to = below(devices);
  Sizes tables = shuffled([&](int64_t t) {
    return t != first && group_of(t) == group_of(first) && is_loose(t) &&
           has_cell_on(state_.assignment(t).placement, to, devices);
  });
  tables.resize(std::min(std::ssize(tables), below(3)));
  tables.push_back(first);
  for (const int64_t t : tables) {
    const Assignment assignment = lift(t);
    Sizes chosen = assignment.placement.all_devices(devices);
    for (int64_t& device : chosen) {
      if (device == from || device == to) device = from + to - device;
    }
    state_.put(t, {assignment.option, place_on(assignment.option->form, std::move(chosen), devices)});
  }
}

/// One table takes a form at random, and a few others make way.
void Mover::move_few(int64_t first) {
  const Option* forced = one_in(3) ? nullptr : &some_option(first);
  const bool anywhere = one_in(3);
  Sizes others = shuffled([&](int64_t t) {
    return t != first &&
           (anywhere || group_of(t) == group_of(first) || (forced != nullptr && group_of(t) == forced->group));
  });
  others.resize(std::min(std::ssize(others), below(5)));
  lift(first);
  for (const int64_t t : others) lift(t);
  place(first, {.option = forced});
  for (const int64_t t : others) place(t, {});
  if (one_in(3)) invite(group_of(first));
}

void Mover::move_layer(int64_t first) {
  const Destination to =
      one_in(3) ? Destination{.avoided = group_of(first)} : Destination{.group = some_option(first).group};
  Sizes tables = lift_layer(first);
  if (to.group && one_in(2))
    std::ranges::copy(lift_members(*to.group, 1 + below(kMostInALayer / 2)), std::back_inserter(tables));
  arrange(tables);
  for (const int64_t t : tables) place(t, to);
  if (one_in(2)) reconsider(tables);
  if (to.group && one_in(2)) invite(*to.group);
}

/// Balances a group anew.
void Mover::repack(int64_t first) {
  const int64_t group = group_of(first);
  Sizes tables = lift_members(group, 2 + below(kMostInALayer));
  arrange(tables);
  const Destination to = one_in(2) ? Destination{.group = group} : Destination{};
  for (const int64_t t : tables) place(t, to);
}

/// Builds a group anew, of cells that are about as busy as those of `first`. The last few tables go where they like.
void Mover::recut(int64_t first) {
  const int64_t from = group_of(first);
  const int64_t group = one_in(2) ? some_option(first).group : from;
  const Option& cut = some_cut(first, group);
  const double asked = cut.form.pools() ? cut.share.asked.each * (one_in(2) ? 1 : 1 + 2 * uniform()) : 0;
  const bool only_alike = one_in(2);
  const bool all_alike = one_in(2);
  Sizes tables = shuffled([&](int64_t t) {
    if (group_of(t) == group) return true;
    if (are_alike(t, first)) return all_alike || group_of(t) == from;
    return !only_alike && group_of(t) == from && coarsest_within(space_.options(t), group, asked) != nullptr;
  });
  tables.resize(std::min(std::ssize(tables), kMostRecut));
  for (const int64_t t : tables) lift(t);
  if (one_in(2)) arrange(tables);

  // Left over are some number of tables, or those that would not fill a layer.
  const int64_t devices = space_.devices();
  const auto cut_of = [&](int64_t t) { return coarsest_within(space_.options(t), group, asked); };
  int64_t cells = 0;
  for (const int64_t t : tables) cells += cut_of(t)->form.cells();
  const int64_t count = below(1 + below(std::min(std::ssize(tables), devices)));
  const int64_t full = one_in(2) ? cells / devices * devices : cells;
  Sizes last;
  for (const bool by_count = full == cells; by_count ? std::ssize(last) < count : cells > full; tables.pop_back())
    cells -= cut_of(last.emplace_back(tables.back()))->form.cells();

  arrange(tables);
  for (const int64_t t : tables) place(t, {.option = cut_of(t)});
  arrange(last);
  if (cut.form.pools() && one_in(2)) {
    share_cells(last, group, devices - cells % devices + (one_in(3) ? devices : 0));
  } else {
    for (const int64_t t : last) place(t, {});
  }
  if (one_in(2)) return;
  reconsider(tables);
  reconsider(last);
}

/// A few tables of a group share their cells out anew, or a layer more or less.
void Mover::resplit(int64_t first) {
  const int64_t group = group_of(first);
  if (!state_.assignment(first).placement.pools()) {
    move_few(first);
    return;
  }
  Sizes tables = lift_members(group, 2 + below(4));
  int64_t cells = one_in(2) ? 0 : (below(3) - 1) * space_.devices();
  for (const int64_t t : tables) cells += former_assignment(t).placement.cells();
  share_cells(tables, group, cells);
}

void Mover::move(int64_t first, double per_byte) {
  constexpr std::array kHidden = {0.03, 0.1, 0.3, 1.0};
  per_byte_ = per_byte;
  hidden_ = kHidden[below(kHidden.size())];
  // Each kind of move, with how often it comes up.
  constexpr std::array<std::pair<void (Mover::*)(int64_t), int64_t>, 6> kMoves = {{{&Mover::move_few, 8},
                                                                                   {&Mover::move_layer, 5},
                                                                                   {&Mover::repack, 2},
                                                                                   {&Mover::recut, 5},
                                                                                   {&Mover::resplit, 8},
                                                                                   {&Mover::move_cell, 3}}};
  int64_t total = 0;
  for (const auto& [kind, odds] : kMoves) total += odds;
  int64_t drawn = below(total);
  for (const auto& [kind, odds] : kMoves) {
    if (0 <= drawn && drawn < odds) (this->*kind)(first);
    drawn -= odds;
  }
}

void Mover::improve(int64_t table) {
  per_byte_ = hidden_ = 0;
  place(table, {.anywhere = true}, lift(table));
}

void Mover::reassign(int64_t table, Assignment assignment) {
  if (state_.assignment(table) == assignment) return;
  lift(table);
  state_.put(table, std::move(assignment));
}

void Mover::finish(bool kept) {
  if (!kept) {
    steps_ += static_cast<double>(moved_.size()) / 2;
    state_.reassign(moved_);
  }
  moved_.clear();
}

}  // namespace shardwright
