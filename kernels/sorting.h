// Putting entries in the order of their rows, in time that is linear in their number.
#pragma once

#include "kernels/kernel.h"

namespace shardwright {

/// A key and a position, whose bits compare in that order.
struct SortedEntry {
  static constexpr std::uint32_t kSign = 1U << 31;
  std::uint64_t bits;

  static SortedEntry of(std::int32_t key, size_t position) {
    return {std::uint64_t{static_cast<std::uint32_t>(key) ^ kSign} << 32 | position};
  }
  std::int32_t key() const { return static_cast<std::int32_t>((bits >> 32) ^ kSign); }
  std::uint32_t position() const { return static_cast<std::uint32_t>(bits); }
};

/// The entries whose key is not `kNoRow`. They lie in `room`, which is as `room_to_sort` makes it.
std::span<SortedEntry> sort_present(std::span<const std::int32_t> keys, const KernelArray& room);

}  // namespace shardwright
