// A packing that is being searched: a placement for each table, and what they cost together. To lift a table is to take
// it off its devices, and to put it is to place it again. Each updates the cost, without pricing the other tables anew.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "strategies/tables/budget.h"

namespace shardwright {

struct Assignment {
  const Option* option = nullptr;
  Placement placement;

  bool operator==(const Assignment&) const = default;
};

struct Objective {
  double seconds = 0;
  double arena_bytes = 0;
  double bytes = 0;  ///< A device's arenas, and the fullest of the budget's moments.
  /// What the search lowers. All that is over the budget scores worse than all that is within it.
  double score = 0;
};

/// Whether a score is lower than another by more than rounding.
inline bool is_lower(double score, double other) { return score < other * (1 - 1e-9); }

class SearchState {
 public:
  /// `per_byte` makes memory count a little even within the budget.
  SearchState(const TableSpace& space, Budget budget, double per_byte);
  /// With all tables put down. Their forms must be in the space.
  static SearchState assigned(const TableSpace& space, const std::vector<Placement>& placements, Budget budget);

  /// With squarings, costs are also smoothed over the steps in which chunks grow. Without, they are the cost model's.
  void set_norm(NormOrder norm);

  /// With a fine, a packing may pass the budget, and each byte beyond it scores that many seconds.
  void set_fine(std::optional<double> fine);

  /// As in the constructor.
  void set_price(double per_byte) { per_byte_ = per_byte; }

  double budget() const { return budget_.bytes; }
  const Assignment& assignment(int64_t table) const { return assignments_[table]; }
  int64_t group_of(int64_t table) const { return assignments_[table].option->group; }
  std::vector<Placement> placements() const { return collect(assignments_, &Assignment::placement); }
  void put(int64_t table, Assignment assignment);
  Assignment lift(int64_t table);
  /// Moves assigned tables to these assignments, and leaves their former ones in the list. It is quicker than lifting
  /// and putting each.
  void reassign(std::vector<std::pair<int64_t, Assignment>>& assignments);

  Objective objective() const;
  /// For a table that is lifted: the objective with that assignment,
  Objective objective_with(const Assignment& assignment) const;
  /// and the best devices for a form.
  std::pair<Assignment, Objective> try_option(int64_t table, const Option& option) const;
  /// Quickly, about the least that `Objective::seconds` can grow by with that form, on any devices.
  double least_added(const Option& option) const;

  bool is_used(int64_t group) const { return groups_[group] && groups_[group]->tables > 0; }
  /// What a group in use takes beyond its tables' linear costs: latency, and waiting for its fullest device.
  double waste(int64_t group) const;
  /// Roughly, as `TableCost::temporary_bytes` has them.
  double buffer_bytes(int64_t index) const { return group(index).cost.bytes; }
  const GroupLoads& loads(int64_t index) const { return group(index).loads; }
  const DeviceLoads& arena_loads(int64_t group) const { return arenas_[space_.arena_of(group)]; }

 private:
  struct GroupCost {
    double seconds = 0;
    double bytes = 0;
  };
  struct Total {
    double seconds = 0;
    std::array<double, kMostMoments> bytes{};  ///< Of the buffers, at each moment.
  };
  struct GroupState {
    GroupLoads loads;
    GroupCost cost;
    int64_t tables = 0;
    // The sums of its tables' linear costs, without the sweeps of their arena.
    double even = 0;
    double mean = 0;
  };
  struct ArenaLevel {
    double peak;
    double level;
  };

  GroupState& group(int64_t index) const;
  GroupCost price(int64_t group, const GroupLoad& load) const;
  /// `settle` must follow for the assignment's group, before anything is read.
  void change(const Assignment& assignment, int64_t sign);
  void settle(int64_t index);
  NormOrder memory_norm() const;
  Total total_with(int64_t group, GroupCost before, GroupCost after) const;
  Objective evaluate(const Total& total, int64_t arena, std::optional<ArenaLevel> changed) const;
  void rank_by_time(const Option& option) const;
  Placement choose_devices(int64_t table, const Option& option, bool by_memory) const;

  const TableSpace& space_;
  Budget budget_;
  std::optional<double> fine_;
  double per_byte_;
  NormOrder norm_;
  std::vector<Assignment> assignments_;
  mutable std::vector<std::optional<GroupState>> groups_;  ///< Made when they are first looked at.
  std::vector<DeviceLoads> arenas_;
  std::vector<double> sweep_prices_;
  Total total_;
  // Scratch space.
  mutable std::vector<double> burdens_;  ///< For each device.
  mutable std::vector<std::pair<double, int64_t>> lightest_;
  Sizes unsettled_;
};

}  // namespace shardwright
