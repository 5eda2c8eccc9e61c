#include "runtime/indexed/key_index.h"

namespace shardwright {
namespace {

constexpr size_t kKeysAhead = 12;

}  // namespace

void KeyIndex::look_up(std::span<int64_t> keys) {
  rows_.resize(keys.size());
  live.numbers().find_all(keys, rows_);
  const std::map<int64_t, int64_t> changed = live.uncommitted();
  for (size_t i = 0; i < keys.size(); ++i) {
    if (const auto before = changed.find(keys[i]); before != changed.end()) rows_[i] = before->second;
    if (keys[i] != -1) keys[i] = std::max(rows_[i], kUnknownRow);
  }
}

Sizes KeyIndex::count(std::span<const int64_t> keys, const Sizes& positions) {
  Sizes enough;
  for (size_t i = 0; i < positions.size(); ++i) {
    if (i + kKeysAhead < positions.size()) waiting.numbers().prefetch(keys[positions[i + kKeysAhead]]);
    const int64_t key = keys[positions[i]];
    int64_t number = waiting.numbers().find(key);
    if (number == KeyMap::kAbsent) number = waiting.add(key);
    waiting.see(number);
    std::int32_t& seen = waiting[number].count;
    if (seen == settings_.min_count) continue;
    if (++seen == settings_.min_count) enough.push_back(key);
  }
  for (const int64_t key : enough) waiting.remove(waiting.numbers().find(key));
  return enough;
}

Sizes KeyIndex::begin_step(int64_t step, std::span<int64_t> keys) {
  KeyCounts& counts = open_.emplace_back();
  for (RecentKeys* set : {&live, &waiting}) set->begin_step(static_cast<std::int32_t>(std::min(step, kInt32Max)));
  counts.expired = live.remove_oldest(step - settings_.expire_after, kInt64Max);
  waiting.remove_oldest(step - settings_.expire_after, kInt64Max);

  rows_.resize(keys.size());
  live.numbers().find_all(keys, rows_);
  Sizes missing, admitted;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i + kKeysAhead < keys.size() && rows_[i + kKeysAhead] > 0) __builtin_prefetch(&live[rows_[i + kKeysAhead]]);
    if (rows_[i] > 0) {
      live.see(keys[i] = rows_[i]);
    } else if (keys[i] != -1) {
      missing.push_back(static_cast<int64_t>(i));
    }
  }
  const bool admits_all = settings_.min_count == 1;
  for (const int64_t key : admits_all ? Sizes{} : count(keys, missing)) admitted.push_back(live.add(key));
  for (size_t i = 0; i < missing.size(); ++i) {
    if (i + kKeysAhead < missing.size()) live.numbers().prefetch(keys[missing[i + kKeysAhead]]);
    int64_t& key = keys[missing[i]];
    const int64_t row = live.numbers().find(key);
    key = row == KeyMap::kAbsent && admits_all ? admitted.emplace_back(live.add(key)) : std::max(row, kUnknownRow);
  }
  counts.admitted = std::ssize(admitted);

  counts.evicted = live.remove_oldest(-kInt64Max, settings_.capacity);
  waiting.remove_oldest(-kInt64Max, Keyed::kWaitingFactor * settings_.capacity);
  for (RecentKeys* set : {&live, &waiting}) set->end_step();
  return admitted;
}

void KeyIndex::commit() {
  for (RecentKeys* set : {&live, &waiting}) set->commit();
  committed_.admitted += open_.front().admitted;
  committed_.expired += open_.front().expired;
  committed_.evicted += open_.front().evicted;
  open_.pop_front();
}

void KeyIndex::undo() {
  for (RecentKeys* set : {&live, &waiting}) set->undo();
  open_.pop_back();
}

KeyCounts KeyIndex::counts() const {
  KeyCounts counts = committed_;
  counts.live = live.size();
  for (const KeyCounts& step : open_) counts.live -= step.admitted - step.expired - step.evicted;
  return counts;
}

}  // namespace shardwright
