// Putting entries in the order of their rows, in time that is linear in their number.

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "kernels/kernel.h"
#include "parallel/blocks/sorting.h"

namespace shardwright {
namespace {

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

/// One pass of a radix sort, from one half of `room` to the other. Entries of one digit keep their order.
template <typename Digit>
std::span<SortedEntry> sorted_by_digit(std::span<SortedEntry> entries, const KernelArray& room, size_t digits,
                                       Digit digit_of) {
  const std::span<SortedEntry> all = room.all<SortedEntry>();
  const std::span to = all.subspan(entries.data() == all.data() ? all.size() / 2 : 0, entries.size());
  std::vector<std::uint32_t> next(digits);
  for (const SortedEntry entry : entries) ++next[digit_of(entry)];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
  for (const SortedEntry entry : entries) to[next[digit_of(entry)]++] = entry;
  return to;
}

/// The entries whose key is not `kNoRow`. They lie in `room`, which is as `room_to_sort` makes it.
std::span<SortedEntry> sort_present(std::span<const std::int32_t> keys, const KernelArray& room) {
  constexpr int kMostDigitBits = 11;
  std::span<SortedEntry> entries = room.all<SortedEntry>();
  size_t count = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    entries[count] = SortedEntry::of(keys[i], i);
    count += keys[i] != kNoRow ? 1 : 0;
  }
  entries = entries.first(count);
  if (std::ranges::is_sorted(entries, {}, &SortedEntry::bits)) return entries;

  std::uint64_t differing = 0;
  for (const SortedEntry entry : entries) differing |= entry.bits ^ entries[0].bits;
  const auto bits = static_cast<int64_t>(std::bit_width(differing >> 32));
  const int64_t digit_bits = ceil_div(bits, ceil_div(bits, kMostDigitBits));
  const size_t digits = size_t{1} << digit_bits;
  for (int64_t shift = 32; shift < 32 + bits; shift += digit_bits) {
    entries =
        sorted_by_digit(entries, room, digits, [=](SortedEntry entry) { return entry.bits >> shift & (digits - 1); });
  }
  return entries;
}

}  // namespace

void sort_entries(const KernelCall& call) {
  const auto keys = call.operands[0].all<const std::int32_t>();
  const std::span<const SortedEntry> present = sort_present(keys, call.results.back());
  const auto sorted_keys = call.results[0].all<std::int32_t>();
  std::fill(std::ranges::transform(present, sorted_keys.begin(), &SortedEntry::key).out, sorted_keys.end(), kNoRow);
  for (size_t array = 1; array < call.operands.size(); ++array) {
    const auto from = call.operands[array].all<const std::uint32_t>();
    const auto to = call.results[array].all<std::uint32_t>();
    size_t next = 0;
    for (const SortedEntry entry : present) to[next++] = from[entry.position()];
    for (size_t i = 0; next < keys.size(); ++i) {
      to[next] = from[i];
      next += keys[i] == kNoRow ? 1 : 0;
    }
  }
}

void find_route(const KernelCall& call) {
  const auto owner_of = call.operands[0].if_given<std::int32_t>();
  const auto rows = call.results[0].all<std::int32_t>(), source = call.results[1].all<std::int32_t>();
  const auto inverse = call.results[2].all<std::int32_t>(), starts = call.results[3].all<std::int32_t>();
  const size_t owners = starts.size() - 1;
  const auto owner = [&](SortedEntry entry) {
    return owner_of.empty() ? 0 : std::min<size_t>(static_cast<std::uint32_t>(owner_of[entry.position()]), owners - 1);
  };
  std::span<SortedEntry> entries = sort_present(call.operands[1].all<const std::int32_t>(), call.results[4]);
  if (owners > 1) entries = sorted_by_digit(entries, call.results[4], owners, owner);

  std::ranges::fill(rows, kNoRow);
  std::ranges::fill(source, kNoRow);
  std::ranges::fill(inverse, -1);
  std::int32_t next = 0;
  auto entry = entries.begin();
  for (size_t now = 0; now < owners; ++now) {
    starts[now] = next;
    for (std::int32_t last = kNoRow; entry != entries.end() && owner(*entry) == now; ++entry) {
      next += entry->key() != last ? 1 : 0;
      if (next >= std::ssize(rows)) internal_error("a route has more rows than it has room for");
      rows[next - 1] = last = entry->key();
      source[next - 1] = static_cast<std::int32_t>(entry->position());
      inverse[entry->position()] = next - 1;
    }
    ++next;  // Past the owner's spare index.
  }
  starts[owners] = next;
  for (std::int32_t& unique : inverse) unique = unique < 0 ? next : unique;
}

}  // namespace shardwright
