#include "runtime/indexed/row_cache.h"

#include "parallel/tables/cache_model.h"
#include "support/fail.h"

namespace shardwright {

RowCache::RowCache(int64_t lines, int64_t parts)
    : size_(lines), lines_(sizeof(Line), lines), hands_(first_integers(parts)), full_in_(parts) {}

int64_t RowCache::turn_hand(int64_t part) {
  const int64_t parts = std::ssize(hands_), own_lines = ceil_div(size_ - part, parts);
  for (int64_t in_use = 0; in_use < own_lines && full_in_[part] != batch_;) {
    const int64_t number = hands_[part];
    hands_[part] = number + parts < size_ ? number + parts : part;
    if (number >= end_) lines_.extend(end_ = number + 1);
    Line& own = line(number);
    in_use = is_in_use(own) ? in_use + 1 : 0;
    if (in_use > 0) continue;
    if (own.uses == 0) return number;
    --own.uses;
  }
  full_in_[part] = batch_;
  return -1;
}

int64_t RowCache::free_line(const Sizes& parts) {
  for (size_t tried = 0; tried < parts.size(); ++tried) {
    if (const int64_t number = turn_hand(parts[turn_++ % parts.size()]); number >= 0) return number;
  }
  for (int64_t part = 0; part < std::ssize(hands_); ++part) {
    if (const int64_t number = turn_hand(part); number >= 0) return number;
  }
  internal_error("a cache is too small for its batches");
}

CacheMoves RowCache::assign(std::span<int64_t> ids, bool trains, const Homes& homes) {
  constexpr size_t kAhead = 12;
  ++batch_;
  if (trains) training_batch_ = batch_;
  has_changes_ = has_changes_ || trains;
  found_.resize(ids.size());
  lines_of_.find_all(ids, found_);

  // All hits come first, so that none is evicted for a miss.
  CacheMoves moves;
  Sizes missing;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kAhead < ids.size() && found_[i + kAhead] >= 0) __builtin_prefetch(&line(found_[i + kAhead]));
    if (ids[i] < 0) continue;
    ++moves.ids;
    if (found_[i] < 0) {
      missing.push_back(static_cast<int64_t>(i));
      continue;
    }
    Line& own = line(ids[i] = found_[i]);
    if (is_in_use(own)) continue;
    if (trains && !own.is_changed) moves.newly_changed.push_back(own.id);
    own = {own.id, batch_, std::min<std::uint64_t>(own.uses + 1, kMostCountedUses), own.is_changed || trains};
  }

  Sizes evicted;
  for (size_t i = 0; i < missing.size(); ++i) {
    if (i + kAhead < missing.size()) lines_of_.prefetch(ids[missing[i + kAhead]]);
    const int64_t id = ids[missing[i]];
    int64_t& number = ids[missing[i]] = lines_of_.find(id);
    if (number != KeyMap::kAbsent) continue;
    Line& own = line(number = free_line(homes(id)));
    if (own.batch != 0) evicted.push_back(own.id);
    if (own.is_changed) moves.leaving.push_back({own.id, number});
    own = {id, batch_, 0, trains};
    lines_of_.add(id, number);
    moves.arriving.push_back({id, number});
  }
  for (size_t i = 0; i < evicted.size(); ++i) {
    if (i + kAhead < evicted.size()) lines_of_.prefetch(evicted[i + kAhead]);
    lines_of_.erase(evicted[i]);
  }
  return moves;
}

void RowCache::forget(int64_t id) {
  const int64_t number = lines_of_.find(id);
  if (number == KeyMap::kAbsent) return;
  line(number) = {};
  lines_of_.erase(id);
}

std::vector<CachedRow> RowCache::take_changed(bool is_open) {
  std::vector<CachedRow> changed;
  for (int64_t number = 0; number < end_ && has_changes_; ++number) {
    Line& own = line(number);
    if (!own.is_changed) continue;
    changed.push_back({own.id, number});
    own.is_changed = is_open && own.batch == training_batch_;
  }
  has_changes_ = is_open;
  return changed;
}

}  // namespace shardwright
