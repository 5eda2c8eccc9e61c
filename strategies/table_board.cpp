#include "strategies/table_board.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardwright {
namespace {

/// In seconds: more than any step that is worth planning.
constexpr double kOverBudget = 1e6;
constexpr Sharpness kMemorySharpness{4};

}  // namespace

TableBoard::TableBoard(const TableSpace& space, double budget, double per_byte)
    : space_(space),
      budget_(budget),
      per_byte_(per_byte),
      seats_(space.tables()),
      groups_(space.groups().size()),
      arenas_(space.arenas().size(), Meter(space.devices())),
      burdens_(space.devices()) {
  for (const Optimizer& kind : space.arenas())
    sweep_prices_.push_back(space.cost().prices().seconds(space.cost().sweep_usage(kind, 1)));
  for (Meter& arena : arenas_) arena.settle(kMemorySharpness);
}

TableBoard TableBoard::seated(const TableSpace& space, const std::vector<Placement>& placements, double budget) {
  TableBoard board(space, budget, 0);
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

void TableBoard::set_sharpness(Sharpness sharpness) {
  sharpness_ = sharpness;
  total_ = {};
  for (int64_t g = 0; g < std::ssize(groups_); ++g) {
    if (!groups_[g]) continue;
    groups_[g]->meters.settle(sharpness);
    const GroupCost cost = groups_[g]->cost = price(g, groups_[g]->meters.load());
    total_ = {total_.seconds + cost.seconds, total_.bytes + cost.bytes};
  }
}

void TableBoard::change(const Seat& seat, int64_t sign) {
  const Option& option = *seat.option;
  GroupState& state = group(option.group);
  state.meters.add(option.share, seat.placement, sign);
  state.meters.settle(sharpness_);
  const GroupCost before = std::exchange(state.cost, price(option.group, state.meters.load()));
  total_ = {total_.seconds + (state.cost.seconds - before.seconds), total_.bytes + (state.cost.bytes - before.bytes)};
  Meter& arena = arenas_[space_.arena_of(option.group)];
  arena.add(seat.placement, {option.linear.cell_bytes}, static_cast<double>(sign));
  arena.settle(kMemorySharpness);
}

void TableBoard::put(int64_t table, Seat seat) {
  change(seat, 1);
  seats_[table] = std::move(seat);
}

Seat TableBoard::lift(int64_t table) {
  change(seats_[table], -1);
  return std::exchange(seats_[table], {});
}

Standing TableBoard::stand(GroupCost total, int64_t arena, std::optional<ArenaLevel> changed) const {
  Standing standing{.seconds = total.seconds, .bytes = total.bytes};
  double level = total.bytes;
  for (int64_t a = 0; a < std::ssize(arenas_); ++a) {
    const ArenaLevel own = a == arena && changed ? *changed : ArenaLevel{arenas_[a].peak(), arenas_[a].level()};
    standing.seconds += sweep_prices_[a] * own.peak;
    standing.arena_bytes += own.peak;
    standing.bytes += own.peak;
    level += own.level;
  }
  // The level still falls when one of two full devices is relieved.
  standing.score = standing.bytes > budget_ ? kOverBudget * (standing.bytes + level)
                                            : standing.seconds + (sharpness_.squarings ? per_byte_ * level : 0);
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
      {total_.seconds + (cost.seconds - state.cost.seconds), total_.bytes + (cost.bytes - state.cost.bytes)}, arena,
      ArenaLevel{arenas_[arena].peak_with(seat.placement, bytes), arenas_[arena].level_with(seat.placement, bytes)});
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
  const double room = budget_ - standing().bytes + arena.peak() - cell;
  const double per_byte =
      by_memory ? 1 : std::max(per_byte_, 1e-6 * option.linear.peak / (arena.peak() + cell) + 1e-30);
  for (size_t device = 0; device < burdens_.size(); ++device) {
    const double held = arena.amounts()[device];
    burdens_[device] = held > room ? kOverBudget * (1 + held) : per_byte * cell * held / (arena.peak() + cell);
  }
  if (!by_memory) rank_by_time(option);

  const Sizes& within = space_.candidates(table).within;
  Sizes chosen = within.empty() ? first_integers(space_.devices()) : within;
  const auto lighter = [&](int64_t a, int64_t b) { return std::pair(burdens_[a], a) < std::pair(burdens_[b], b); };
  if (form.cells() == space_.devices()) {
    std::rotate(chosen.begin(), std::min_element(chosen.begin(), chosen.end(), lighter), chosen.end());
    return place_on(form, std::move(chosen), space_.devices());
  }
  std::nth_element(chosen.begin(), chosen.begin() + form.cells() - 1, chosen.end(), lighter);
  chosen.resize(form.cells());
  // The first row part has the commonest id.
  std::nth_element(chosen.begin(), chosen.begin() + form.column_parts - 1, chosen.end(), lighter);
  std::sort(chosen.begin(), chosen.begin() + form.column_parts);
  std::sort(chosen.begin() + form.column_parts, chosen.end());
  return place_on(form, {chosen.begin(), chosen.end()}, space_.devices());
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
  if (best.second.bytes <= budget_) return best;
  std::pair<Seat, Standing> leaner = tried(choose_devices(table, option, true));
  return leaner.second.score < best.second.score ? leaner : best;
}

}  // namespace shardwright
