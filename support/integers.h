// Arithmetic on sizes, which are always 64 bits wide.
#pragma once

#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

namespace shardwright {

using std::int64_t;
using Sizes = std::vector<int64_t>;

inline constexpr int64_t kInt32Max = std::numeric_limits<std::int32_t>::max();
inline constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();

/// A double holds every integer up to this.
inline constexpr int64_t kExactInteger = int64_t{1} << 53;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return value / divisor + (value % divisor > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// SplitMix64's output for that state, which is a different word for each. Stored hashes rest on it.
constexpr std::uint64_t scrambled(std::uint64_t state) {
  state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9;
  state = (state ^ state >> 27) * 0x94D049BB133111EB;
  return state ^ state >> 31;
}

/// The product of non-negative sizes. It saturates, so comparing it with a limit is always safe.
inline int64_t product(const Sizes& sizes) {
  int64_t result = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(result, size, &result)) result = kInt64Max;
  }
  return result;
}

/// 0, 1, ..., count - 1.
inline Sizes first_integers(int64_t count) {
  Sizes result(count);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

/// Every way to take one number from each list, with the last list changing fastest.
inline std::vector<Sizes> all_tuples(const std::vector<Sizes>& lists) {
  std::vector<Sizes> tuples(1);
  for (const Sizes& list : lists) {
    std::vector<Sizes> longer;
    for (const Sizes& tuple : tuples) {
      for (const int64_t number : list) longer.emplace_back(tuple).push_back(number);
    }
    tuples = std::move(longer);
  }
  return tuples;
}

inline Sizes inverse_permutation(const Sizes& permutation) {
  Sizes inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

}  // namespace shardwright
