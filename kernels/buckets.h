// Dealing the entries of an update into buckets, such that all of a row's are in one, and a bucket fits a core's cache.
#pragma once

#include <span>
#include <vector>

#include "kernels/kernel.h"

namespace shardwright {

/// One device's entries. All but `rows` and `index` may be empty.
struct EntryLists {
  std::span<const std::int32_t> owners, rows, index;
  std::span<const float> gains;
  std::span<const std::int32_t> settings;
  KernelArray room;  ///< For a `BucketEntry` each.
};

struct BucketEntry {
  std::uint32_t owner;
  std::int32_t row;
  std::int32_t index;
  float gain;
  std::uint32_t settings;

  std::uint64_t key() const { return std::uint64_t{owner} << 32 | static_cast<std::uint32_t>(row); }
};

class Buckets {
 public:
  /// Some consecutive entries of one device, bucket after bucket, and otherwise in their order.
  struct Slice {
    size_t device;
    size_t first;
    std::span<BucketEntry> entries;
    std::vector<std::uint32_t> starts = {};

    std::span<const BucketEntry> in(int64_t bucket) const {
      return entries.subspan(starts[bucket], starts[bucket + 1] - starts[bucket]);
    }
  };

  /// Entries whose row is `kNoRow` are left out.
  Buckets(std::span<const EntryLists> devices, const Workers& workers);

  int64_t count() const { return int64_t{1} << bits_; }
  /// In the order of the devices and their entries.
  const std::vector<Slice>& slices() const { return slices_; }
  int64_t entries() const;

 private:
  void deal(const EntryLists& all, Slice& slice) const;

  int bits_;
  std::vector<Slice> slices_;
};

}  // namespace shardwright
