// A hash table from any 64-bit key to a number. It looks up a whole batch at once, so that it can prefetch, and grows
// by splitting one large page at a time, so that no step waits for it to be rebuilt.
#pragma once

#include <span>

#include "runtime/indexed/pages.h"

namespace shardwright {

/// It cannot be listed, so nothing can depend on its order, which differs from run to run.
class KeyMap {
 public:
  static constexpr int64_t kAbsent = -1;

  KeyMap();

  int64_t size() const { return size_; }
  int64_t find(int64_t key) const { return probe(hash_of(key), key)->number_after - 1; }
  /// On several threads, if there are many.
  void find_all(std::span<const int64_t> keys, std::span<int64_t> numbers) const;
  void prefetch(int64_t key) const { __builtin_prefetch(home_of(hash_of(key))); }
  /// Of a key that is absent, and a number that is not negative.
  void add(int64_t key, int64_t number);
  /// Of one that is there.
  void erase(int64_t key);

 private:
  struct Entry {
    int64_t key;
    int64_t number_after;  ///< 0 for an empty place.
  };
  /// It has the keys whose hashes start with the same `depth` bits, and probes linearly.
  struct Segment {
    Pages entries;
    int depth;
    int64_t size;
    int64_t most;
  };

  std::uint64_t hash_of(int64_t key) const { return scrambled(static_cast<std::uint64_t>(key) ^ salt_); }
  size_t prefix_of(std::uint64_t hash) const { return hash >> 1 >> (63 - depth_); }
  Entry* home_of(std::uint64_t hash) const { return directory_[prefix_of(hash)] + (hash & mask_); }
  /// The key's entry, or the empty one where it would go.
  Entry* probe(std::uint64_t hash, int64_t key) const {
    Entry* entries = directory_[prefix_of(hash)];
    std::uint64_t place = hash & mask_;
    while (entries[place].number_after != 0 && entries[place].key != key) place = (place + 1) & mask_;
    return entries + place;
  }
  void find_run(std::span<const int64_t> keys, std::span<int64_t> numbers) const;
  /// Gives a new segment all the hashes that start with the `depth` bits of `prefix`.
  void open_segment(size_t prefix, int depth);
  void grow(std::uint64_t hash);

  std::uint64_t salt_;  ///< Without it, chosen keys could all be made to collide.
  std::uint64_t mask_;  ///< One less than the places of a segment.
  int depth_ = 0;
  int64_t size_ = 0;
  // Both by the first `depth_` bits of a hash.
  std::vector<Entry*> directory_;
  std::vector<std::shared_ptr<Segment>> segments_;
};

}  // namespace shardwright
