// A set of keys that knows when each was last seen, gives each a number, and can take its last steps back.
#pragma once

#include <deque>
#include <map>

#include "runtime/indexed/key_map.h"

namespace shardwright {

struct SeenKey {
  int64_t key;
  std::int32_t last_seen;  ///< A step, counted from 1.
  std::int32_t count;
};

struct NumberedKey : SeenKey {
  int64_t number;
};

/// Numbers start at 1. One that a step frees is given out again only once that step is committed.
class RecentKeys {
 public:
  explicit RecentKeys(int64_t most_numbers) : records_(sizeof(SeenKey), most_numbers + 1) {}

  int64_t size() const { return numbers_.size(); }
  const KeyMap& numbers() const { return numbers_; }
  SeenKey& operator[](int64_t number) const { return records_.as<SeenKey>(number); }

  /// Outside any step, for a key that is absent.
  int64_t restore(const SeenKey& seen);

  void begin_step(std::int32_t step);
  /// Its `count` may be changed after this.
  void see(int64_t number) {
    if ((*this)[number].last_seen != step_) note_sighting(number);
  }
  /// Of a key that is absent. It counts as seen.
  int64_t add(int64_t key);
  void remove(int64_t number);
  /// Removes those that were last seen before that step, and then more of the oldest, the lower key first, until at
  /// most so many are left. It keeps those that this step has seen. Returns how many went.
  int64_t remove_oldest(int64_t seen_before, int64_t most_left);
  void end_step();

  /// The first step that is still open, and the last.
  void commit();
  void undo();

  /// Without the open steps, by ascending number.
  std::vector<NumberedKey> committed() const;
  /// The keys that the open steps have added or removed, with the numbers that they had before, if any.
  std::map<int64_t, int64_t> uncommitted() const;

  /// Those that it had at the last call, and has lost since. The first call gives none.
  Sizes take_removed();

 private:
  static constexpr std::int32_t kFree = std::numeric_limits<std::int32_t>::min();

  /// The numbers that a step has seen. Those that have been seen since stay in it until it is tidied.
  struct Sightings {
    Sizes numbers;
    bool is_sorted = false;  ///< By descending key.
  };
  struct Journal {
    std::int32_t step;
    std::vector<NumberedKey> before = {};  ///< Of each change, in order.
    std::vector<NumberedKey> removed = {};
  };

  int64_t new_number();
  void note_sighting(int64_t number);
  void log(int64_t number);
  void tidy(std::int32_t step, Sightings& sightings);

  KeyMap numbers_;
  Records records_;
  int64_t end_ = 1;  ///< Of the numbers that were ever given out.
  Sizes free_;
  std::map<std::int32_t, Sightings> log_;
  int64_t logged_ = 0;
  std::int32_t step_ = 0;
  Sizes seen_now_;
  std::int32_t next_to_tidy_ = kFree;
  std::deque<Journal> open_;
  std::vector<bool> was_there_;  ///< By number, at the last `take_removed`.
  Sizes removed_;
};

}  // namespace shardwright
