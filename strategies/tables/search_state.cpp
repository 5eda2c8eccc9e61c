#include "strategies/tables/search_state.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardwright {
namespace {

/// In seconds: more than any step that is worth planning.
constexpr double kOverBudget = 1e6;
constexpr Sharpness kMemorySharpness{4};

}  // namespace

TableBoard::TableBoard(const TableSpace& space, Budget budget, double per_byte)
    : space_(space),
      budget_(std::move(budget)),
      per_byte_(per_byte),
      seats_(space.tables()),
      groups_(space.groups().size()),
      arenas_(space.arenas().size(), Meter(space.devices())),
      burdens_(space.devices()) {
  for (const Optimizer& kind : space.arenas())
    sweep_prices_.push_back(space.cost().prices().seconds(space.cost().sweep_usage(kind, 1)));
  for (Meter& arena : arenas_) arena.settle(memory_sharpness());
}

TableBoard TableBoard::seated(const TableSpace& space, const std::vector<Placement>& placements, Budget budget) {
  TableBoard board(space, std::move(budget), 0);
  for (int64_t t = 0; t < space.tables(); ++t) board.put(t, {&space.option_of(t, placements[t]), placements[t]});
  return board;
}

TableBoard::GroupState& TableBoard::group(int64_t index) const {
  std::optional<GroupState>& state = groups_[index];
  if (!state)
    state.emplace(GroupState{{space_.groups()[index].key.exchange, space_.devices()}}).meters.settle(sharpness_);
  return *state;
}

TableBoard::GroupCost TableBoard::price(int64_t group, const GroupLoad& load) const {
  const TableCost& cost = space_.cost();
  const GroupShape& shape = space_.groups()[group];
  const Usage usage =
      sharpness_.squarings ? cost.smooth_usage(shape, load) : cost.usage(shape, load, cost.rounds(shape, load));
  return {cost.prices().seconds(usage), cost.temporary_bytes(shape, load)};
}

TableBoard::Total TableBoard::total_with(int64_t group, GroupCost before, GroupCost after) const {
  Total total = total_;
  total.seconds += after.seconds - before.seconds;
  for (size_t m = 0; m < budget_.moments.size(); ++m)
    total.bytes[m] += budget_.moments[m].share(group) * (after.bytes - before.bytes);
  return total;
}

void TableBoard::set_sharpness(Sharpness sharpness) {
  sharpness_ = sharpness;
  total_ = {};
  for (int64_t g = 0; g < std::ssize(groups_); ++g) {
    if (!groups_[g]) continue;
    groups_[g]->meters.settle(sharpness);
    const GroupCost cost = groups_[g]->cost = price(g, groups_[g]->meters.load());
    total_ = total_with(g, {}, cost);
  }
}

/// Under a fine, only the fullest device counts, which is quicker to follow.
Sharpness TableBoard::memory_sharpness() const { return fine_ ? Sharpness{} : kMemorySharpness; }

void TableBoard::set_fine(std::optional<double> fine) {
  if (std::exchange(fine_, fine).has_value() == fine.has_value()) return;
  for (Meter& arena : arenas_) arena.settle(memory_sharpness());
}

void TableBoard::change(const Seat& seat, int64_t sign) {
  const Option& option = *seat.option;
  const LinearCost& linear = option.linear;
  const int64_t arena = space_.arena_of(option.group);
  GroupState& state = group(option.group);
  state.meters.add(option.share, seat.placement, sign);
  state.tables += sign;
  state.even += static_cast<double>(sign) * linear.even;
  state.mean += static_cast<double>(sign) * (linear.mean - sweep_prices_[arena] * linear.mean_bytes);
  arenas_[arena].add(seat.placement, {linear.cell_bytes}, static_cast<double>(sign));
}

void TableBoard::settle(int64_t index) {
  GroupState& state = group(index);
  state.meters.settle(sharpness_);
  const GroupCost before = std::exchange(state.cost, price(index, state.meters.load()));
  total_ = total_with(index, before, state.cost);
  arenas_[space_.arena_of(index)].settle(memory_sharpness());
}

void TableBoard::put(int64_t table, Seat seat) {
  change(seat, 1);
  settle(seat.option->group);
  seats_[table] = std::move(seat);
}

Seat TableBoard::lift(int64_t table) {
  change(seats_[table], -1);
  settle(seats_[table].option->group);
  return std::exchange(seats_[table], {});
}

void TableBoard::reseat(std::vector<std::pair<int64_t, Seat>>& seats) {
  unsettled_.clear();
  for (auto& [table, seat] : seats) {
    if (seat == seats_[table]) continue;
    change(seats_[table], -1);
    change(seat, 1);
    for (const int64_t index : {seats_[table].option->group, seat.option->group}) {
      if (std::ranges::count(unsettled_, index) == 0) unsettled_.push_back(index);
    }
    std::swap(seats_[table], seat);
  }
  for (const int64_t index : unsettled_) settle(index);
}

Standing TableBoard::stand(const Total& total, int64_t arena, std::optional<ArenaLevel> changed) const {
  Standing standing{.seconds = total.seconds};
  for (size_t m = 0; m < budget_.moments.size(); ++m)
    standing.bytes = std::max(standing.bytes, budget_.moments[m].fixed + total.bytes[m]);
  double level = standing.bytes;
  for (int64_t a = 0; a < std::ssize(arenas_); ++a) {
    const ArenaLevel own = a == arena && changed ? *changed : ArenaLevel{arenas_[a].peak(), arenas_[a].level()};
    standing.seconds += sweep_prices_[a] * own.peak;
    standing.arena_bytes += own.peak;
    standing.bytes += own.peak;
    level += own.level;
  }
  standing.score = standing.seconds + (sharpness_.squarings ? per_byte_ * level : 0);
  if (standing.bytes <= budget()) return standing;
  // The level still falls when one of two full devices is relieved.
  standing.score =
      fine_ ? standing.score + *fine_ * (standing.bytes - budget()) : kOverBudget * (standing.bytes + level);
  return standing;
}

Standing TableBoard::standing() const { return stand(total_, 0, std::nullopt); }

Standing TableBoard::standing_with(const Seat& seat) const {
  const Option& option = *seat.option;
  const GroupState& state = group(option.group);
  const GroupCost cost = price(option.group, state.meters.load_with(option.share, seat.placement));
  const int64_t arena = space_.arena_of(option.group);
  const Deposit bytes{option.linear.cell_bytes};
  return stand(
      total_with(option.group, state.cost, cost), arena,
      ArenaLevel{arenas_[arena].peak_with(seat.placement, bytes), arenas_[arena].level_with(seat.placement, bytes)});
}

double TableBoard::waste(int64_t group) const {
  const GroupState& state = *groups_[group];
  return std::max(0.0, state.cost.seconds - state.even - state.mean);
}

/// A cell's work may hide in what the group's devices already wait for, but no more than that.
double TableBoard::least_added(const Option& option) const {
  const LinearCost& linear = option.linear;
  const std::optional<GroupState>& state = groups_[option.group];
  const double uneven = state ? state->cost.seconds - state->even : 0;
  const double sweep = sweep_prices_[space_.arena_of(option.group)];
  const double spread = linear.mean - sweep * linear.mean_bytes + (state ? state->mean : 0);
  const double busiest = sharpness_.squarings ? 0 : linear.peak - sweep * linear.cell_bytes;
  return linear.even + std::max(0.0, std::max(spread, busiest) - uneven);
}

/// A cell costs a device the more, the nearer it brings each of the device's meters to the top.
void TableBoard::rank_by_time(const Option& option) const {
  const auto weigh = [&](const Meter& meter, double deposit, double seconds) {
    if (deposit <= 0) return;
    const double scale = 1 / (meter.peak() + deposit);
    for (size_t device = 0; device < burdens_.size(); ++device) {
      const double ratio = (meter.amounts()[device] + deposit) * scale;
      burdens_[device] += seconds * ratio * ratio * ratio * ratio;
    }
  };
  const GroupMeters& meters = group(option.group).meters;
  const LinearCost& linear = option.linear;
  weigh(meters.asked(), option.share.asked.each + option.share.asked.first,
        linear.peak - linear.entries - linear.results);
  for (const WaveDemand& demand : option.share.demand->waves) {
    const auto wave = meters.waves().find(demand.wave);
    if (!option.form.pools || wave == meters.waves().end()) continue;
    weigh(wave->second.entries, demand.entries, linear.entries * demand.entries / option.share.demand->entries);
    weigh(wave->second.results, demand.results, linear.results * demand.results / option.share.demand->results);
  }
}

Placement TableBoard::choose_devices(int64_t table, const Option& option, bool by_memory) const {
  const Placement& form = option.form;
  const Meter& arena = arenas_[space_.arena_of(option.group)];
  const double cell = option.linear.cell_bytes;
  const double room = budget() - standing().bytes + arena.peak() - cell;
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

std::pair<Seat, Standing> TableBoard::try_option(int64_t table, const Option& option) const {
  const auto tried = [&](Placement placement) {
    Seat seat{&option, std::move(placement)};
    const Standing standing = standing_with(seat);
    return std::pair(std::move(seat), standing);
  };
  const Sizes& pinned = space_.candidates(table).devices;
  if (option.form.replicated) return tried(option.form);
  if (std::ssize(pinned) == option.form.cells()) return tried(place_on(option.form, pinned, space_.devices()));
  if (option.form.is_even() || (option.form.cells() == space_.devices() && option.share.asked.first == 0)) {
    // Each table starts on another device, or every table's hottest row would be on device 0.
    Placement placement = option.form;
    placement.first_device = table % space_.devices();
    return tried(std::move(placement));
  }
  std::pair<Seat, Standing> best = tried(choose_devices(table, option, false));
  if (best.second.bytes <= budget()) return best;
  std::pair<Seat, Standing> leaner = tried(choose_devices(table, option, true));
  return leaner.second.score < best.second.score ? leaner : best;
}

}  // namespace shardwright
