#include "runtime/indexed/key_map.h"

#include <tbb/parallel_for.h>

#include <array>
#include <random>

namespace shardwright {

KeyMap::KeyMap() : mask_(4096 / sizeof(Entry) - 1), directory_(1), segments_(1) {
  std::random_device random;
  salt_ = std::uint64_t{random()} << 32 | random();
  open_segment(0, 0);
}

void KeyMap::find_run(std::span<const int64_t> keys, std::span<int64_t> numbers) const {
  constexpr size_t kAhead = 16;
  std::array<std::uint64_t, kAhead> hashes{};
  for (size_t i = 0; i < keys.size() + kAhead; ++i) {
    std::uint64_t& hash = hashes[i % kAhead];
    if (i >= kAhead) numbers[i - kAhead] = probe(hash, keys[i - kAhead])->number_after - 1;
    if (i < keys.size()) __builtin_prefetch(home_of(hash = hash_of(keys[i])));
  }
}

void KeyMap::find_all(std::span<const int64_t> keys, std::span<int64_t> numbers) const {
  constexpr size_t kKeysOfARun = 1 << 13;
  tbb::parallel_for(size_t{0}, keys.size(), kKeysOfARun, [&](size_t first) {
    find_run(keys.subspan(first, std::min(kKeysOfARun, keys.size() - first)), numbers.subspan(first));
  });
}

void KeyMap::add(int64_t key, int64_t number) {
  const std::uint64_t hash = hash_of(key);
  if (const Segment& own = *segments_[prefix_of(hash)]; own.size >= own.most) grow(hash);
  *probe(hash, key) = {key, number + 1};
  ++segments_[prefix_of(hash)]->size;
  ++size_;
}

void KeyMap::erase(int64_t key) {
  const std::uint64_t hash = hash_of(key);
  Entry* entries = directory_[prefix_of(hash)];
  auto hole = static_cast<std::uint64_t>(probe(hash, key) - entries);
  // What follows moves into the hole, unless that would put it before its home.
  for (std::uint64_t place = (hole + 1) & mask_; entries[place].number_after != 0; place = (place + 1) & mask_) {
    if (((place - hash_of(entries[place].key)) & mask_) < ((place - hole) & mask_)) continue;
    entries[hole] = entries[place];
    hole = place;
  }
  entries[hole] = {};
  --segments_[prefix_of(hash)]->size;
  --size_;
}

void KeyMap::open_segment(size_t prefix, int depth) {
  const auto places = static_cast<int64_t>(mask_ + 1);
  // Segments fill evenly. They split at loads from 50% to 78%, or all would in the same step.
  const int64_t most = places / 2 + places * static_cast<int64_t>(depth == 0 ? 0 : scrambled(prefix + 1) % 29) / 100;
  const auto segment =
      std::make_shared<Segment>(Segment{map_pages(places * static_cast<int64_t>(sizeof(Entry))), depth, 0, most});
  for (size_t i = prefix << (depth_ - depth); i < (prefix + 1) << (depth_ - depth); ++i) {
    segments_[i] = segment;
    directory_[i] = reinterpret_cast<Entry*>(segment->entries.get());
  }
}

void KeyMap::grow(std::uint64_t hash) {
  const std::shared_ptr<Segment> full = segments_[prefix_of(hash)];
  const std::span entries(directory_[prefix_of(hash)], mask_ + 1);
  if (entries.size_bytes() < kLargePage) {
    mask_ = 2 * mask_ + 1;
    open_segment(0, 0);
  } else {
    if (full->depth == depth_) {
      ++depth_;
      directory_.resize(2 * directory_.size());
      segments_.resize(directory_.size());
      for (size_t i = directory_.size(); i-- > 1;)
        std::tie(directory_[i], segments_[i]) = std::pair(directory_[i / 2], segments_[i / 2]);
    }
    const size_t prefix = prefix_of(hash) >> (depth_ - full->depth);
    for (const size_t half : {0, 1}) open_segment(2 * prefix + half, full->depth + 1);
  }
  for (const Entry& entry : entries) {
    if (entry.number_after == 0) continue;
    const std::uint64_t own = hash_of(entry.key);
    *probe(own, entry.key) = entry;
    ++segments_[prefix_of(own)]->size;
  }
}

}  // namespace shardwright
