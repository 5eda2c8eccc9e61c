#include "strategies/tables/probing.h"

#include <algorithm>
#include <map>

#include "strategies/tables/table_search.h"

namespace shardwright {
namespace {

constexpr int kMostProbes = 256;
/// The estimate of the exchanges' buffers can be off by this factor.
constexpr double kBufferError = 3;
constexpr double kProbeSlack = 0.01;  ///< Of a device.
constexpr double kNearMiss = 1e-4;    ///< Likewise.
constexpr double kWorthProbing = 1e-3;
/// Over the nodes of the step, it is how many neighbours are lowered.
constexpr int64_t kNodesProbed = 8000;
constexpr double kMostShrunk = 0.25;  ///< Of the temporaries.

struct Neighbour {
  std::vector<std::pair<int64_t, Placement>> change;
  Objective objective;
};

/// The objective once the tables, which are alike, have all taken a form. The state is left as it was.
Neighbour try_form(SearchState& state, const Sizes& tables, const Option& option) {
  std::vector<std::pair<int64_t, Assignment>> former;
  for (const int64_t t : tables) former.emplace_back(t, state.lift(t));
  Neighbour neighbour;
  for (const int64_t t : tables) {
    state.put(t, state.try_option(t, option).first);
    neighbour.change.emplace_back(t, state.assignment(t).placement);
  }
  neighbour.objective = state.objective();
  state.reassign(former);
  return neighbour;
}

/// The tables that are alike and have one form, all together and the first alone.
std::vector<Sizes> list_runs(const TableSpace& space, const SearchState& state) {
  std::map<const Option*, size_t> numbers;
  std::vector<Sizes> runs;
  for (int64_t t = 0; t < space.tables(); ++t) {
    const auto [number, is_new] = numbers.try_emplace(state.assignment(t).option, runs.size());
    (is_new ? runs.emplace_back() : runs[number->second]).push_back(t);
  }
  for (size_t i = runs.size(); i-- > 0;) {
    if (runs[i].size() > 1) runs.push_back({runs[i][0]});
  }
  return runs;
}

/// Each run takes each other form. Those that may beat the plan are listed, the most promising first.
std::vector<Neighbour> list_neighbours(const TableSpace& space, const Partitioned& plan) {
  const auto spare = static_cast<double>(plan.plan.cluster.memory_bytes() - plan.peak().total());
  const Objective now = SearchState::assigned(space, plan.plan.tables, {INFINITY}).objective();
  // A change may shrink the temporaries, and so make room for arenas.
  const double most_arena_bytes = now.arena_bytes + spare + kMostShrunk * static_cast<double>(plan.peak().temporaries);
  SearchState state = SearchState::assigned(space, plan.plan.tables, {now.bytes + std::max(spare, 0.0)});
  std::vector<Neighbour> all;
  for (const Sizes& tables : list_runs(space, state)) {
    for (const Option& option : space.options(tables[0])) {
      if (&option == state.assignment(tables[0]).option) continue;
      Neighbour neighbour = try_form(state, tables, option);
      const Objective& own = neighbour.objective;
      if (own.arena_bytes <= most_arena_bytes && (!plan.fits() || own.seconds < now.seconds * (1 - kWorthProbing)))
        all.push_back(std::move(neighbour));
    }
  }
  // What needs no more memory by the estimate is the likeliest to fit.
  std::ranges::stable_sort(all, {}, [&](const Neighbour& neighbour) {
    const Objective& own = neighbour.objective;
    return plan.fits() ? std::pair(own.bytes > state.budget(), own.seconds) : std::pair(false, own.bytes);
  });
  return all;
}

/// Tables that start on different devices need a list of those. It tells whether any was moved.
bool start_together(const TableSpace& space, std::vector<Placement>& tables) {
  bool moved = false;
  for (int64_t t = 0; t < space.tables(); ++t) {
    if (space.candidates(t).devices.empty() && tables[t].spans(space.devices()))
      moved = std::exchange(tables[t].first_device, 0) != 0 || moved;
  }
  return moved;
}

}  // namespace

void probe_all(const Model& model, const Step& step, const TableSpace& space, Plan plan, BestPlan& best_plan) {
  const auto capacity = static_cast<double>(plan.cluster.memory_bytes());
  const double to_beat = best_plan.table_seconds() * (1 - kWorthProbing);
  double most_bytes = capacity;
  int probes = 0;
  for (Packed& packed : list_packings(space, capacity)) {
    const Objective& own = packed.objective;
    if (own.seconds >= to_beat || probes == kMostProbes) return;
    if (own.arena_bytes > most_bytes) continue;
    ++probes;
    plan.tables = std::move(packed.placements);
    const std::optional<int64_t> peak = best_plan.enter(model, step, plan);
    if (peak && static_cast<double>(*peak) <= capacity) return;
    if (!peak) continue;
    if (static_cast<double>(*peak) <= (1 + kNearMiss) * capacity && start_together(space, plan.tables) &&
        static_cast<double>(best_plan.enter(model, step, plan).value_or(*peak)) <= capacity)
      return;
    // No arenas can be larger than would fit here if the exchanges had no buffers at all.
    const double buffers = kBufferError * (own.bytes - own.arena_bytes) + kProbeSlack * capacity;
    most_bytes = std::min(most_bytes, own.arena_bytes + buffers + capacity - static_cast<double>(*peak));
  }
}

void probe_neighbours(const Model& model, const Step& step, const TableSpace& space, BestPlan& best_plan) {
  int64_t left = std::min<int64_t>(kMostProbes, kNodesProbed / std::ssize(step.nodes));
  std::vector<Neighbour> failed;
  for (bool improved = true; improved && left > 0;) {
    const std::optional<Partitioned>& best = best_plan.best();
    if (!best) return;
    const Plan before = best->plan;
    std::vector<Neighbour> neighbours = list_neighbours(space, *best);
    // A change that failed beside the other tables' former places waits for those that are untried.
    std::ranges::stable_partition(neighbours, [&](const Neighbour& neighbour) {
      return std::ranges::find(failed, neighbour.change, &Neighbour::change) == failed.end();
    });
    improved = false;
    for (Neighbour& neighbour : neighbours) {
      if (improved || left-- <= 0) break;
      Plan plan = before;
      for (const auto& [table, placement] : neighbour.change) plan.tables[table] = placement;
      best_plan.enter(model, step, std::move(plan));
      improved = best->plan.tables != before.tables;
      if (!improved) failed.push_back(std::move(neighbour));
    }
  }
}

}  // namespace shardwright
