// The rules of a keyed table, on plain dictionaries. Only the reference evaluator uses it.
#pragma once

#include <map>

#include "graph/model.h"

namespace shardwright {

class KeyDictionary {
 public:
  explicit KeyDictionary(const Keyed& settings) : settings_(settings) {}

  /// A training step, counted from 1, on all the keys of its batch. Returns those that it admits.
  Sizes step(int64_t number, const Sizes& keys);

  /// Ascending. The reference gives the first of them row 1.
  Sizes keys() const { return keys_of(live_); }

  int64_t admitted = 0, expired = 0, evicted = 0;

 private:
  struct Entry {
    int64_t last_seen = 0;
    int64_t count = 0;
  };
  using Entries = std::map<int64_t, Entry>;

  static int64_t evict(Entries& entries, int64_t capacity);

  Keyed settings_;
  Entries live_, waiting_;
};

}  // namespace shardwright
