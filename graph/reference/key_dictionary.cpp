#include "graph/reference/key_dictionary.h"

namespace shardwright {

int64_t KeyDictionary::evict(Entries& entries, int64_t capacity) {
  const int64_t excess = std::max<int64_t>(0, std::ssize(entries) - capacity);
  auto by_age = collect(entries, [](const auto& entry) { return std::pair(entry.second.last_seen, entry.first); });
  std::ranges::sort(by_age);
  for (int64_t i = 0; i < excess; ++i) entries.erase(by_age[i].second);
  return excess;
}

Sizes KeyDictionary::step(int64_t number, const Sizes& keys) {
  const auto is_stale = [&](const auto& entry) { return number - entry.second.last_seen > settings_.expire_after; };
  expired += static_cast<int64_t>(std::erase_if(live_, is_stale));
  std::erase_if(waiting_, is_stale);
  for (const int64_t key : keys) {
    Entry& entry = live_.contains(key) ? live_[key] : waiting_[key];
    entry = {number, entry.count + 1};
  }
  Sizes fresh = keys_of(waiting_);
  std::erase_if(fresh, [&](int64_t key) { return waiting_[key].count < settings_.min_count; });
  for (const int64_t key : fresh) live_.insert(waiting_.extract(key));
  admitted += std::ssize(fresh);
  evicted += evict(live_, settings_.capacity);
  evict(waiting_, Keyed::kWaitingFactor * settings_.capacity);
  return fresh;
}

}  // namespace shardwright
