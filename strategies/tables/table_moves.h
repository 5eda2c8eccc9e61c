// Random changes to a packing. Each lifts some tables and puts them down again, and can be undone.
#pragma once

#include <optional>
#include <random>
#include <vector>

#include "strategies/tables/search_state.h"

namespace shardwright {

/// A group waits for its fullest device. So 17 equal tables on 8 devices cost as much as 24, and no one table gains by
/// leaving. Most moves therefore take a whole layer of a group, or cut all its tables anew.
class Mover {
 public:
  /// All tables must be assigned. The space and the state must outlive it.
  Mover(const TableSpace& space, SearchState& state, std::uint64_t seed)
      : space_(space), state_(state), random_(seed) {}

  /// A random move that starts from a table. While it chooses assignments, memory costs `per_byte` seconds.
  void move(int64_t first, double per_byte);
  /// Gives a table its best assignment among all its forms.
  void improve(int64_t table);
  void reassign(int64_t table, Assignment assignment);

  /// Ends the move, and keeps it or takes it back.
  void finish(bool kept);

  /// The work so far. A step lifts a table, or tries one form for it.
  double steps() const { return steps_; }
  /// From 0, and below 1.
  double uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

 private:
  /// Where a lifted table may go. By default it is any group that is in use, or the one that it came from.
  struct Destination {
    const Option* option = nullptr;
    std::optional<int64_t> group;
    std::optional<int64_t> avoided;
    bool anywhere = false;
  };

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t count) { return below(count) == 0; }
  int64_t group_of(int64_t table) const { return state_.group_of(table); }
  bool are_alike(int64_t a, int64_t b) const { return &space_.options(a) == &space_.options(b); }
  const Assignment& former_assignment(int64_t table) const;
  const DeviceLoads& loads(int64_t group, int64_t which) const;

  const Option& some_option(int64_t table);
  const Option& some_cut(int64_t table, int64_t group);
  template <typename Applies>
  Sizes shuffled(Applies applies);
  void arrange(Sizes& lifted);

  Assignment lift(int64_t table);
  Sizes lift_members(int64_t group, int64_t most);
  Sizes lift_layer(int64_t first);
  void place(int64_t table, const Destination& destination, Assignment former = {});
  void reconsider(const Sizes& tables);
  void invite(int64_t group);
  void share_cells(const Sizes& tables, int64_t group, int64_t cells);

  void move_cell(int64_t first);
  void move_few(int64_t first);
  void move_layer(int64_t first);
  void repack(int64_t first);
  void recut(int64_t first);
  void resplit(int64_t first);

  const TableSpace& space_;
  SearchState& state_;
  std::mt19937_64 random_;
  double steps_ = 0;
  // Of the move that is under way.
  double per_byte_ = 0;
  double hidden_ = 0;  ///< Work that hides behind a fuller device is free, but takes room. It counts this much.
  std::vector<std::pair<int64_t, Assignment>> moved_;  ///< With the assignments that they had.
  std::vector<std::pair<double, const Option*>> ranked_;
};

}  // namespace shardwright
