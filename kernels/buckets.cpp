#include "kernels/buckets.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "parallel/blocks/kernel_calls.h"
#include "parallel/blocks/sorting.h"

namespace shardwright {

namespace {

constexpr size_t kEntriesOfASlice = 1 << 14;

}  // namespace

static_assert(sizeof(BucketEntry) == kWordsOfAnUpdatedEntry * sizeof(std::int32_t));

Buckets::Buckets(std::span<const EntryLists> devices, const Workers& workers) {
  // With more, dealing would write to too many places at once.
  constexpr int kMostBits = 11;
  constexpr size_t kEntriesOfABucket = 2048;
  std::uint64_t total = 0;
  for (size_t device = 0; device < devices.size(); ++device) {
    const std::span<BucketEntry> room = devices[device].room.all<BucketEntry>();
    total += room.size();
    for (size_t first = 0; first < room.size(); first += kEntriesOfASlice)
      slices_.push_back({device, first, room.subspan(first, std::min(kEntriesOfASlice, room.size() - first))});
  }
  bits_ = std::clamp(static_cast<int>(std::bit_width(total / kEntriesOfABucket)), 1, kMostBits);
  const auto grain = static_cast<int64_t>(1 + slices_.size() * (kEntriesOfASlice / 4) / (total + 1));
  workers.for_runs(std::ssize(slices_), grain, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) deal(devices[slices_[i].device], slices_[i]);
  });
}

void Buckets::deal(const EntryLists& all, Slice& slice) const {
  const std::span<BucketEntry> to = slice.entries;
  const auto own = [&](auto list) { return list.empty() ? nullptr : &list[slice.first]; };
  const std::int32_t *owners = own(all.owners), *rows = own(all.rows), *index = own(all.index),
                     *settings = own(all.settings);
  const float* gains = own(all.gains);
  // Those without a row go into one more bucket, which nobody reads.
  const auto none = static_cast<std::uint16_t>(count());
  const int shift = 32 - bits_;
  std::array<std::uint16_t, kEntriesOfASlice> buckets;
  for (size_t i = 0; i < to.size(); ++i) {
    const std::uint32_t mixed =
        static_cast<std::uint32_t>(rows[i]) ^ static_cast<std::uint32_t>(owners != nullptr ? owners[i] : 0) << 20;
    buckets[i] = rows[i] == kNoRow ? none : mixed * 0x85ebca6bU >> shift;
  }
  // A bucket is counted two places on, and filled from one place on. Its own place is then left with its start.
  slice.starts.resize(count() + 3);
  std::uint32_t* const starts = slice.starts.data();
  for (size_t i = 0; i < to.size(); ++i) {
    ++starts[buckets[i] + 2];
    __builtin_prefetch(&to[i], 1);
  }
  std::partial_sum(slice.starts.begin(), slice.starts.end(), starts);
  for (size_t i = 0; i < to.size(); ++i) {
    to[starts[buckets[i] + 1]++] = {owners != nullptr ? static_cast<std::uint32_t>(owners[i]) : 0, rows[i], index[i],
                                    gains != nullptr ? gains[i] : 1,
                                    settings != nullptr ? static_cast<std::uint32_t>(settings[i]) : 0};
  }
}

int64_t Buckets::entries() const {
  int64_t total = 0;
  for (const Slice& slice : slices_) total += slice.starts[count()];
  return total;
}

}  // namespace shardwright
