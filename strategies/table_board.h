// Tables on devices, with a cost that follows as they are put down and lifted again.
#pragma once

#include <optional>
#include <vector>

#include "strategies/table_space.h"

namespace shardwright {

struct Seat {
  const Option* option = nullptr;
  Placement placement;
};

struct Standing {
  double seconds = 0;
  double arena_bytes = 0;
  double bytes = 0;  ///< A device's arenas, and roughly the exchanges' buffers.
  /// What the search lowers. All that is over the budget scores worse than all that is within it.
  double score = 0;
};

class TableBoard {
 public:
  /// `per_byte` makes memory count a little even within the budget.
  TableBoard(const TableSpace& space, double budget, double per_byte);
  /// With all tables put down. Their forms must be in the space.
  static TableBoard seated(const TableSpace& space, const std::vector<Placement>& placements, double budget);

  /// With squarings, costs are also smoothed over the steps in which chunks grow. Without, they are the cost model's.
  void set_sharpness(Sharpness sharpness);

  double budget() const { return budget_; }
  const Seat& seat(int64_t table) const { return seats_[table]; }
  void put(int64_t table, Seat seat);
  Seat lift(int64_t table);

  Standing standing() const;
  /// For a table that is lifted: how things would stand with that seat,
  Standing standing_with(const Seat& seat) const;
  /// and the best devices for a form.
  std::pair<Seat, Standing> try_option(int64_t table, const Option& option) const;

 private:
  struct GroupCost {
    double seconds = 0;
    double bytes = 0;
  };
  struct GroupState {
    GroupMeters meters;
    GroupCost cost;
  };
  struct ArenaLevel {
    double peak;
    double level;
  };

  GroupState& group(int64_t index) const;
  GroupCost price(int64_t group, const GroupLoad& load) const;
  void change(const Seat& seat, int64_t sign);
  Standing stand(GroupCost total, int64_t arena, std::optional<ArenaLevel> changed) const;
  void rank_by_time(const Option& option) const;
  Placement choose_devices(int64_t table, const Option& option, bool by_memory) const;

  const TableSpace& space_;
  double budget_;
  double per_byte_;
  Sharpness sharpness_;
  std::vector<Seat> seats_;
  mutable std::vector<std::optional<GroupState>> groups_;  ///< Made when they are first looked at.
  std::vector<Meter> arenas_;
  std::vector<double> sweep_prices_;
  GroupCost total_;
  mutable std::vector<double> burdens_;  ///< For each device.
};

}  // namespace shardwright
