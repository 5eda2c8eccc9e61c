#include "strategies/greedy.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "parallel/layout.h"

namespace shardwright {
namespace {

/// Another grid is taken over the widest only if it saves this share of memory, since new widths mean more exchanges.
constexpr double kWorthSaving = 0.02;

/// The bytes on each device of the arena for one kind of optimizer. An arena is as large as its fullest device's.
class Packer {
 public:
  explicit Packer(const Cluster& cluster) : lanes_(cluster.chip.lanes), loads_(cluster.devices()) {}

  Placement place(const Table& table, const Candidates& candidates, bool save_memory) {
    const int64_t devices = std::ssize(loads_);
    const Grid grid = save_memory ? thriftiest(table, candidates) : candidates.grids[0];
    Sizes chosen = candidates.devices;
    if (chosen.empty() && grid.cells() == devices) {
      // Each table starts on another device, or every table's hottest row would be on device 0.
      chosen = first_integers(devices);
      std::rotate(chosen.begin(), chosen.begin() + next_first_, chosen.end());
      next_first_ = (next_first_ + 1) % devices;
    } else if (chosen.empty()) {
      chosen = emptiest_first();
      chosen.resize(grid.cells());
    }
    const int64_t bytes = bytes_of(table, grid);
    for (const int64_t device : chosen) loads_[device] += bytes;
    return Placement::grid(grid.row_parts, grid.column_parts, std::move(chosen), devices);
  }

 private:
  int64_t bytes_of(const Table& table, const Grid& grid) const {
    return cell_bytes(table, grid.row_parts, grid.column_parts, lanes_);
  }

  Sizes emptiest_first() const {
    Sizes order = first_integers(std::ssize(loads_));
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return loads_[a] < loads_[b]; });
    return order;
  }

  Grid thriftiest(const Table& table, const Candidates& candidates) const {
    const Sizes order = emptiest_first();
    const auto fullest_after = [&](const Grid& grid) {
      const int64_t fullest_used = candidates.devices.empty() ? loads_[order[grid.cells() - 1]] : loads_[order.back()];
      return std::max(fullest_used + bytes_of(table, grid), loads_[order.back()]);
    };
    Grid best = candidates.grids[0];
    for (const Grid& grid : candidates.grids) {
      const auto saved = static_cast<double>(fullest_after(best) - fullest_after(grid));
      if (saved > kWorthSaving * static_cast<double>(bytes_of(table, best))) best = grid;
    }
    return best;
  }

  int64_t lanes_;
  Sizes loads_;
  int64_t next_first_ = 0;
};

}  // namespace

std::vector<Placement> place_tables(const Model& model, const std::vector<Candidates>& candidates,
                                    const Cluster& cluster, const Recipe& recipe) {
  // Tables with the least choice go first, so that the others can fill in around them.
  const auto urgency = [&](int64_t t) {
    return std::tuple(!candidates[t].devices.empty(), candidates[t].grids.size() == 1, product(model.tables[t].shape));
  };
  Sizes order = first_integers(std::ssize(model.tables));
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return urgency(a) > urgency(b); });

  const Sizes ids = ids_per_sample(model);
  std::vector<Placement> placements(model.tables.size(), {.replicated = true});
  std::map<OptimizerKind, Packer> arenas;
  for (const int64_t t : order) {
    const Table& table = model.tables[t];
    const bool small = static_cast<double>(table.rows()) <=
                       recipe.replicate_below * static_cast<double>(product({ids[t], model.batch}));
    if (candidates[t].grids.empty() || (candidates[t].may_replicate && small)) continue;
    placements[t] =
        arenas.try_emplace(table.optimizer.kind, cluster).first->second.place(table, candidates[t], recipe.save_memory);
  }
  return placements;
}

}  // namespace shardwright
