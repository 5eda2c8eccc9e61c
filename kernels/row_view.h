// The rows in a kernel's array.
#pragma once

#include <algorithm>
#include <array>

#include "graph/bfloat16.h"
#include "kernels/kernel.h"
#include "parallel/plan/layout.h"

namespace shardwright {

/// Eight floats at any address. A loop over them needs none of the set-up of one that the compiler vectorizes, which
/// would cost as much as a narrow row.
using Octet [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

inline float widened(float value) { return value; }
inline float widened(std::uint16_t bits) { return from_bfloat16(bits); }

/// With `IsFirst`, the total counts as 0.
template <bool IsFirst = false, typename T>
SHARDWRIGHT_IN_KERNEL void add_row(const T* __restrict row, float gain, float* __restrict total, int64_t width) {
  int64_t column = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; column + 8 <= width; column += 8) {
      Octet& sum = *reinterpret_cast<Octet*>(total + column);
      const Octet term = gain * *reinterpret_cast<const Octet*>(row + column);
      sum = IsFirst ? term : sum + term;
    }
  }
  for (; column < width; ++column) total[column] = gain * widened(row[column]) + (IsFirst ? 0 : total[column]);
}

/// In eight running sums, which fixes their order whatever the width of a vector is.
template <typename Term>
SHARDWRIGHT_IN_KERNEL float sum_terms(int64_t count, Term term) {
  std::array<float, 8> sums{};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (int64_t lane = 0; lane < 8; ++lane) sums[lane] += term(i + lane);
  }
  float total = (sums[0] + sums[4] + (sums[1] + sums[5])) + (sums[2] + sums[6] + (sums[3] + sums[7]));
  for (; i < count; ++i) total += term(i);
  return total;
}

template <typename T>
SHARDWRIGHT_IN_KERNEL void prefetch_row(const T* row, int64_t width) {
  constexpr int64_t kCacheLine = 64;
  const auto* start = reinterpret_cast<const char*>(row);
  const auto bytes = static_cast<int64_t>(width * sizeof(T));
  for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at, 0, 2);
  __builtin_prefetch(start + bytes - 1, 0, 2);
}

/// How many rows ahead to prefetch. A core can wait for only so many cache lines at once.
inline size_t prefetch_lead(int64_t row_bytes) { return std::clamp<size_t>(2048 / row_bytes, 2, 24); }

/// `array` is [lines, lanes], and holds rows of `width` from `first_line` on, as a `Packing` has them.
template <typename T>
class RowView {
 public:
  RowView(const KernelArray& array, int64_t width, int64_t first_line) : width_(width) {
    const Packing packing{width, array.shape.at(1)};
    first_line = std::clamp<int64_t>(first_line, 0, array.shape[0]);
    first_ = static_cast<T*>(array.data) + first_line * packing.lanes;
    count_ = std::min(kInt32Max, (array.shape[0] - first_line) / packing.lines_per_row() * packing.rows_per_line());
    sharers_ = packing.lanes % width == 0 ? 1 : packing.rows_per_line();
    stride_ = packing.offset(sharers_);
  }
  /// Of a plain matrix.
  explicit RowView(const KernelArray& array) : RowView(array, array.shape.at(1), 0) {}

  int64_t width() const { return width_; }
  /// Never for `kNoRow`, nor for a negative one.
  bool has(std::int32_t row) const { return static_cast<std::uint32_t>(row) < count_; }
  SHARDWRIGHT_IN_KERNEL T* operator[](std::uint32_t row) const {
    return first_ + (sharers_ == 1 ? row * stride_ : row / sharers_ * stride_ + row % sharers_ * width_);
  }

  SHARDWRIGHT_IN_KERNEL void prefetch(std::uint32_t row) const { prefetch_row((*this)[row], width_); }
  size_t lead() const { return prefetch_lead(width_ * sizeof(T)); }

 private:
  T* first_;
  int64_t width_;
  int64_t stride_;
  std::uint32_t count_;
  std::uint32_t sharers_;  ///< Of a line, where they leave a gap at its end. Otherwise rows are evenly spaced.
};

}  // namespace shardwright
