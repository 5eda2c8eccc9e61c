// The rows in a kernel's array.
#pragma once

#include <algorithm>

#include "graph/bfloat16.h"
#include "kernels/kernel.h"
#include "parallel/plan/layout.h"

namespace shardwright {

inline float widened(float value) { return value; }
inline float widened(std::uint16_t bits) { return from_bfloat16(bits); }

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

  SHARDWRIGHT_IN_KERNEL void prefetch(std::uint32_t row) const {
    constexpr int64_t kCacheLine = 64 / sizeof(T);
    const T* start = (*this)[row];
    for (int64_t column = 0; column < width_; column += kCacheLine) __builtin_prefetch(start + column);
    __builtin_prefetch(start + width_ - 1);
  }
  /// How many rows ahead to prefetch. A core can wait for only so many cache lines at once.
  size_t lead() const { return std::clamp<size_t>(2048 / (width_ * sizeof(T)), 3, 16); }

 private:
  T* first_;
  int64_t width_;
  int64_t stride_;
  std::uint32_t count_;
  std::uint32_t sharers_;  ///< Of a line, where they leave a gap at its end. Otherwise rows are evenly spaced.
};

}  // namespace shardwright
