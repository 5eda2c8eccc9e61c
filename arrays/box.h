// Slices of tensors, and what two of them share.
#pragma once

#include "parallel/plan/placement.h"

namespace shardwright {

/// A range for each dimension.
using Box = std::vector<Range>;

Box whole_box(const Sizes& shape);
Sizes sizes_of(const Box& box);
/// "[0:100:8,0:16:1]"
std::string to_string(const Box& box);
/// From NumPy's notation, without negative numbers. An error has no place.
Box parse_box(const std::string& text, const Sizes& shape);
void check_box(const Box& box, const Sizes& shape);

/// The numbers that are in both: 1::4 and 3::6 share 9::12.
Range intersect(Range a, Range b);
std::optional<Box> intersect(const Box& a, const Box& b);

/// Calls `visit(row-major index in a, that in b, count)` for the elements that they share, in runs along the last axis.
template <typename Visit>
void for_each_run(const Box& a, const Box& b, Visit visit) {
  const std::optional<Box> shared = intersect(a, b);
  if (!shared) return;
  struct Axis {
    int64_t size, step_a, step_b, index = 0;
  };
  std::vector<Axis> axes;  // The last first.
  int64_t at_a = 0, at_b = 0, stride_a = 1, stride_b = 1, count = 1;
  for (size_t i = a.size(); i-- > 0; stride_a *= a[i].size(), stride_b *= b[i].size()) {
    const Range& own = (*shared)[i];
    at_a += (own.start - a[i].start) / a[i].step * stride_a;
    at_b += (own.start - b[i].start) / b[i].step * stride_b;
    if (i + 1 == a.size() && a[i].step == b[i].step) {
      count = own.size();
    } else if (own.size() > 1) {
      axes.push_back({own.size(), own.step / a[i].step * stride_a, own.step / b[i].step * stride_b});
    }
  }
  for (bool more = true; more;) {
    visit(at_a, at_b, count);
    more = false;
    for (auto axis = axes.begin(); axis != axes.end() && !more; ++axis) {
      more = ++axis->index < axis->size;
      const int64_t moves = more ? 1 : 1 - axis->size;
      at_a += moves * axis->step_a;
      at_b += moves * axis->step_b;
      if (!more) axis->index = 0;
    }
  }
}

/// Cuts the box along its first dimension into parts of about that many elements.
std::vector<Box> windows_of(const Box& box, int64_t elements);

}  // namespace shardwright
