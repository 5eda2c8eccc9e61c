#include "data/transforms/bag.h"

namespace shardwright {

int64_t extent_of(std::span<const Entry> entries) {
  int64_t extent = std::ssize(entries);
  while (extent > 0 && entries[extent - 1].value.is_missing()) --extent;
  return extent;
}

void mark_inner_padding(std::vector<Entry>& entries) {
  const Entry* last = nullptr;
  for (Entry& entry : entries) {
    if (entry.is_padding()) continue;
    for (Entry* between = &entry; last != nullptr && last->cell == entry.cell && --between != last;)
      between->hole = Entry::Hole::Gap;
    last = &entry;
  }
}

Sizes places_that_stay(const std::vector<Entry>& entries, int64_t length, Source::Truncate truncate, bool closes_gaps) {
  const int64_t end = truncate == Source::Truncate::KeepLast ? std::ssize(entries) : extent_of(entries);
  Sizes places;
  places.reserve(end);
  for (int64_t i = 0; i < end; ++i) {
    if (!(closes_gaps ? entries[i].value.is_missing() : entries[i].is_padding())) places.push_back(i);
  }
  if (std::ssize(places) <= length || truncate == Source::Truncate::Refuse) return places;
  if (truncate == Source::Truncate::KeepLast) places.erase(places.begin(), places.end() - length);
  places.resize(length);
  return places;
}

}  // namespace shardwright
