// A keyed table's rules: which keys have a row, and which. Every process keeps the same index from the same ids.
#pragma once

#include "graph/model.h"
#include "runtime/indexed/recent_keys.h"
#include "shardwright/run.h"

namespace shardwright {

/// The row of keys that have none of their own.
inline constexpr int64_t kUnknownRow = 0;

class KeyIndex {
 public:
  explicit KeyIndex(const Keyed& settings)
      : live(settings.capacity + settings.spare_rows),
        waiting(2 * Keyed::kWaitingFactor * settings.capacity),
        settings_(settings) {}

  /// Turns keys into rows, in place, as the committed steps left them. -1 stays.
  void look_up(std::span<int64_t> keys);
  /// The same for a training step, which expires, counts, admits and then evicts. Returns the rows that it gave to new
  /// keys.
  Sizes begin_step(int64_t step, std::span<int64_t> keys);
  /// The first step that is still open, and the last.
  void commit();
  void undo();

  /// Of the committed steps.
  KeyCounts counts() const;

  RecentKeys live;     ///< Their numbers are their rows.
  RecentKeys waiting;  ///< Those that have been seen fewer than `min_count` times.

 private:
  /// Returns the keys among those at `positions` whose counts are now enough.
  Sizes count(std::span<const int64_t> keys, const Sizes& positions);

  Keyed settings_;
  Sizes rows_;
  KeyCounts committed_;
  std::deque<KeyCounts> open_;
};

}  // namespace shardwright
