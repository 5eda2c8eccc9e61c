// The most frequent keys of a stream, in bounded memory (Misra and Gries).
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "support/lists.h"

namespace shardwright {

/// Of n keys in all, every one that comes more than n / capacity times is kept, and its count is at most that much too
/// low. The result depends on the order of the keys alone.
template <typename Key>
class Frequent {
 public:
  explicit Frequent(int64_t capacity) : capacity_(capacity) {}

  void add(const Key& key, int64_t count) {
    if (recounting_) {
      if (const auto found = counts_.find(key); found != counts_.end()) found->second += count;
      return;
    }
    counts_[key] += count;
    if (std::ssize(counts_) > 2 * capacity_) thin_out();
  }

  bool is_exact() const { return is_exact_; }

  /// Before a second pass, which then counts the kept keys exactly.
  void recount() {
    recounting_ = true;
    for (auto& entry : counts_) entry.second = 0;
  }

  /// By count, and then by key.
  std::vector<std::pair<Key, int64_t>> ranked() const {
    std::vector<std::pair<Key, int64_t>> all(counts_.begin(), counts_.end());
    std::ranges::sort(
        all, [](const auto& a, const auto& b) { return std::tie(b.second, a.first) < std::tie(a.second, b.first); });
    return all;
  }

 private:
  void thin_out() {
    Sizes counts = collect(counts_, [](const auto& entry) { return entry.second; });
    std::ranges::nth_element(counts, counts.begin() + capacity_, std::greater());
    for (auto& entry : counts_) entry.second -= counts[capacity_];
    std::erase_if(counts_, [](const auto& entry) { return entry.second <= 0; });
    is_exact_ = false;
  }

  int64_t capacity_;
  std::unordered_map<Key, int64_t> counts_;
  bool is_exact_ = true;
  bool recounting_ = false;
};

}  // namespace shardwright
