// Which rows of a table in host memory are on the devices, and where. Every process keeps the same from the same ids.
#pragma once

#include <functional>

#include "runtime/indexed/key_map.h"

namespace shardwright {

/// A row of the table, and its line in the cache.
struct CachedRow {
  int64_t id;
  int64_t line;
};

struct CacheMoves {
  std::vector<CachedRow> leaving;  ///< Only those that have changed.
  std::vector<CachedRow> arriving;
  Sizes newly_changed;  ///< The ids of rows that were there already, and that no step had changed.
  int64_t ids = 0;      ///< Those that were looked up.
};

/// Line l lies in the row part l mod `parts`. Each part has a clock, whose hand takes a use off each line that it
/// passes, and evicts one that has none left. So a row stays for being used lately, and longer for being used often.
class RowCache {
 public:
  /// Gives the parts in which a row had best lie. If they are full of the batch's rows, it goes to any other.
  using Homes = std::function<const Sizes&(int64_t id)>;

  RowCache(int64_t lines, int64_t parts);

  /// Turns ids into lines, in place. Negative ones stay. It keeps the rows of the last batch that `trains`, whose
  /// update may be yet to come.
  CacheMoves assign(std::span<int64_t> ids, bool trains, const Homes& homes);
  /// Drops the row, with any change.
  void forget(int64_t id);
  /// The rows that have changed. They no longer count as such, unless they are the last training batch's and that
  /// `is_open`.
  std::vector<CachedRow> take_changed(bool is_open);
  bool is_empty() const { return lines_of_.size() == 0; }

 private:
  struct Line {
    int64_t id;
    std::uint64_t batch : 60;  ///< The last that used it, or 0 if it is empty.
    std::uint64_t uses : 2;
    std::uint64_t is_changed : 1;
  };

  Line& line(int64_t number) const { return lines_.as<Line>(number); }
  bool is_in_use(const Line& own) const { return own.batch == batch_ || own.batch == training_batch_; }
  /// -1 if all its lines are in use.
  int64_t turn_hand(int64_t part);
  int64_t free_line(const Sizes& parts);

  int64_t size_;
  int64_t end_ = 0;  ///< Of the lines that were ever filled.
  Records lines_;
  KeyMap lines_of_;
  Sizes hands_;
  std::vector<std::uint64_t> full_in_;  ///< For each part, the last batch for which it had no line left.
  size_t turn_ = 0;
  std::uint64_t batch_ = 1, training_batch_ = 1;
  bool has_changes_ = false;
  Sizes found_;
};

}  // namespace shardwright
