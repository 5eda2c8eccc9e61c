#include "runtime/indexed/recent_keys.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace shardwright {

int64_t RecentKeys::new_number() {
  if (free_.empty()) {
    records_.extend(end_ + 1);
    (*this)[end_].last_seen = kFree;
    return end_++;
  }
  const int64_t number = free_.back();
  free_.pop_back();
  return number;
}

void RecentKeys::log(int64_t number) {
  Sightings& sightings = log_[(*this)[number].last_seen];
  sightings.numbers.push_back(number);
  sightings.is_sorted = false;
  ++logged_;
}

int64_t RecentKeys::restore(const SeenKey& seen) {
  const int64_t number = new_number();
  (*this)[number] = seen;
  numbers_.add(seen.key, number);
  log(number);
  return number;
}

void RecentKeys::begin_step(std::int32_t step) {
  const size_t usual = seen_now_.capacity();
  open_.push_back({step_ = step});
  open_.back().before.reserve(usual);
}

void RecentKeys::note_sighting(int64_t number) {
  SeenKey& record = (*this)[number];
  open_.back().before.push_back({record, number});
  record.last_seen = step_;
  seen_now_.push_back(number);
}

int64_t RecentKeys::add(int64_t key) {
  const int64_t number = new_number();
  note_sighting(number);
  (*this)[number] = {key, step_, 0};
  numbers_.add(key, number);
  return number;
}

void RecentKeys::remove(int64_t number) {
  SeenKey& record = (*this)[number];
  open_.back().before.push_back({record, number});
  open_.back().removed.push_back({record, number});
  numbers_.erase(record.key);
  record.last_seen = kFree;
}

void RecentKeys::tidy(std::int32_t step, Sightings& sightings) {
  logged_ -= static_cast<int64_t>(
      std::erase_if(sightings.numbers, [&](int64_t number) { return (*this)[number].last_seen != step; }));
  if (sightings.numbers.size() < sightings.numbers.capacity() / 4 * 3) sightings.numbers.shrink_to_fit();
}

int64_t RecentKeys::remove_oldest(int64_t seen_before, int64_t most_left) {
  constexpr size_t kAhead = 8;
  const int64_t before = size();
  while (!log_.empty() && (log_.begin()->first < seen_before || size() > most_left)) {
    auto& [step, oldest] = *log_.begin();
    Sizes& numbers = oldest.numbers;
    const bool all_go = step < seen_before || size() - std::ssize(numbers) >= most_left;
    if (!all_go && !std::exchange(oldest.is_sorted, true)) {
      tidy(step, oldest);
      std::ranges::sort(numbers, std::greater(), [&](int64_t number) { return (*this)[number].key; });
    }
    for (; !numbers.empty() && (all_go || size() > most_left); numbers.pop_back(), --logged_) {
      if (numbers.size() > 2 * kAhead) __builtin_prefetch(&(*this)[numbers[numbers.size() - 2 * kAhead]]);
      if (numbers.size() > kAhead) numbers_.prefetch((*this)[numbers[numbers.size() - kAhead]].key);
      if ((*this)[numbers.back()].last_seen == step) remove(numbers.back());
    }
    if (numbers.empty()) log_.erase(log_.begin());
  }
  return before - size();
}

void RecentKeys::end_step() {
  // The log is tidied in turn, and a little faster than it grows.
  for (int64_t work = 3 * std::ssize(seen_now_); work > 0 && logged_ > size() + size() / 2;) {
    auto next = log_.lower_bound(next_to_tidy_);
    if (next == log_.end()) next = log_.begin();
    work -= std::ssize(next->second.numbers) + 1;
    next_to_tidy_ = next->first + 1;
    tidy(next->first, next->second);
    if (next->second.numbers.empty()) log_.erase(next);
  }
  logged_ += std::ssize(seen_now_);
  if (!seen_now_.empty()) log_[step_] = {seen_now_};
  seen_now_.clear();
}

void RecentKeys::commit() {
  for (const NumberedKey& gone : open_.front().removed) {
    free_.push_back(gone.number);
    if (gone.number >= std::ssize(was_there_) || !was_there_[gone.number]) continue;
    was_there_[gone.number] = false;
    removed_.push_back(gone.key);
  }
  open_.pop_front();
}

void RecentKeys::undo() {
  if (const auto own = log_.extract(open_.back().step)) logged_ -= std::ssize(own.mapped().numbers);
  for (const NumberedKey& before : open_.back().before | std::views::reverse) {
    SeenKey& record = (*this)[before.number];
    if (record.last_seen == kFree) numbers_.add(before.key, before.number);
    if (before.last_seen == kFree) {
      numbers_.erase(record.key);
      free_.push_back(before.number);
    }
    record = static_cast<const SeenKey&>(before);
    // Its old sighting may have been tidied away. If not, to have it twice does no harm.
    if (record.last_seen != kFree && record.last_seen != open_.back().step) log(before.number);
  }
  open_.pop_back();
  seen_now_.clear();
}

std::vector<NumberedKey> RecentKeys::committed() const {
  std::vector<NumberedKey> all;
  all.reserve(end_ - 1);
  for (int64_t number = 1; number < end_; ++number) all.push_back({(*this)[number], number});
  for (const Journal& step : open_ | std::views::reverse) {
    for (const NumberedKey& before : step.before | std::views::reverse) all[before.number - 1] = before;
  }
  std::erase_if(all, [](const NumberedKey& each) { return each.last_seen == kFree; });
  return all;
}

std::map<int64_t, int64_t> RecentKeys::uncommitted() const {
  std::map<int64_t, SeenKey> first;  // Of each number.
  for (const Journal& step : open_) {
    for (const NumberedKey& before : step.before) first.emplace(before.number, before);
  }
  std::map<int64_t, int64_t> numbers;
  for (const auto& [number, before] : first) {
    const SeenKey& now = (*this)[number];
    if (before.last_seen == kFree) numbers.emplace(now.key, KeyMap::kAbsent);
    if (before.last_seen != kFree && now.last_seen == kFree) numbers[before.key] = number;
  }
  return numbers;
}

Sizes RecentKeys::take_removed() {
  was_there_.resize(end_);
  for (int64_t number = 1; number < end_; ++number) was_there_[number] = (*this)[number].last_seen != kFree;
  return std::exchange(removed_, {});
}

}  // namespace shardwright
