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
constexpr double kWorthProbing = 1e-3;
/// Over the nodes of the step, it is how many neighbours are lowered.
constexpr int64_t kNodesProbed = 8000;
constexpr double kMostShrunk = 0.25;  ///< Of the temporaries.

struct Neighbour {
  std::vector<std::pair<int64_t, Placement>> change;
  Standing standing;
};

/// How things stand once the tables, which are alike, have all taken a form. The board is left as it was.
Neighbour try_form(TableBoard& board, const Sizes& tables, const Option& option) {
  std::vector<std::pair<int64_t, Seat>> former;
  for (const int64_t t : tables) former.emplace_back(t, board.lift(t));
  Neighbour neighbour;
  for (const int64_t t : tables) {
    board.put(t, board.try_option(t, option).first);
    neighbour.change.emplace_back(t, board.seat(t).placement);
  }
  neighbour.standing = board.standing();
  board.reseat(former);
  return neighbour;
}

/// The tables that are alike and have one form, all together and the first alone.
std::vector<Sizes> list_runs(const TableSpace& space, const TableBoard& board) {
  std::map<const Option*, size_t> numbers;
  std::vector<Sizes> runs;
  for (int64_t t = 0; t < space.tables(); ++t) {
    const auto [number, is_new] = numbers.try_emplace(board.seat(t).option, runs.size());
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
  const Standing now = TableBoard::seated(space, plan.plan.tables, {INFINITY}).standing();
  // A change may shrink the temporaries, and so make room for arenas.
  const double most_arena_bytes = now.arena_bytes + spare + kMostShrunk * static_cast<double>(plan.peak().temporaries);
  TableBoard board = TableBoard::seated(space, plan.plan.tables, {now.bytes + std::max(spare, 0.0)});
  std::vector<Neighbour> all;
  for (const Sizes& tables : list_runs(space, board)) {
    for (const Option& option : space.options(tables[0])) {
      if (&option == board.seat(tables[0]).option) continue;
      Neighbour neighbour = try_form(board, tables, option);
      const Standing& own = neighbour.standing;
      if (own.arena_bytes <= most_arena_bytes && (!plan.fits() || own.seconds < now.seconds * (1 - kWorthProbing)))
        all.push_back(std::move(neighbour));
    }
  }
  // What needs no more memory by the estimate is the likeliest to fit.
  std::ranges::stable_sort(all, {}, [&](const Neighbour& neighbour) {
    const Standing& own = neighbour.standing;
    return plan.fits() ? std::pair(own.bytes > board.budget(), own.seconds) : std::pair(false, own.bytes);
  });
  return all;
}

}  // namespace

void probe_all(const Model& model, const Step& step, const TableSpace& space, Plan plan, Contest& contest) {
  const auto capacity = static_cast<double>(plan.cluster.memory_bytes());
  const double to_beat = contest.table_seconds() * (1 - kWorthProbing);
  double most_bytes = capacity;
  int probes = 0;
  for (Packed& packed : list_packings(space, capacity)) {
    const Standing& own = packed.standing;
    if (own.seconds >= to_beat || probes == kMostProbes) return;
    if (own.arena_bytes > most_bytes) continue;
    ++probes;
    plan.tables = std::move(packed.placements);
    const std::optional<int64_t> peak = contest.enter(model, step, plan);
    if (peak && static_cast<double>(*peak) <= capacity) return;
    if (!peak) continue;
    // No arenas can be larger than would fit here if the exchanges had no buffers at all.
    const double buffers = kBufferError * (own.bytes - own.arena_bytes) + kProbeSlack * capacity;
    most_bytes = std::min(most_bytes, own.arena_bytes + buffers + capacity - static_cast<double>(*peak));
  }
}

void probe_neighbours(const Model& model, const Step& step, const TableSpace& space, Contest& contest) {
  int64_t left = std::min<int64_t>(kMostProbes, kNodesProbed / std::ssize(step.nodes));
  std::vector<Neighbour> failed;
  for (bool improved = true; improved && left > 0;) {
    const std::optional<Partitioned>& best = contest.best();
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
      contest.enter(model, step, std::move(plan));
      improved = best->plan.tables != before.tables;
      if (!improved) failed.push_back(std::move(neighbour));
    }
  }
}

}  // namespace shardwright
