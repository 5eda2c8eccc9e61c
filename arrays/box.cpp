#include "arrays/box.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/integer/mod_inverse.hpp>
#include <regex>
#include <sstream>

#include "graph/type.h"
#include "support/fail.h"
#include "support/text.h"

namespace shardwright {

Box whole_box(const Sizes& shape) {
  return collect(shape, [](int64_t size) { return Range{0, size}; });
}

Sizes sizes_of(const Box& box) { return collect(box, &Range::size); }

std::string to_string(const Box& box) {
  Names ranges;
  for (const Range& range : box) ranges.push_back(fmt::format("{}:{}:{}", range.start, range.stop, range.step));
  return fmt::format("[{}]", fmt::join(ranges, ","));
}

Box parse_box(const std::string& text, const Sizes& shape) {
  static const std::regex kRange(R"( *\[? *(\d{0,15}) *: *(\d{0,15}) *(?:: *(\d{0,15}) *)?\]? *)");
  Box box = whole_box(shape);
  std::istringstream parts(text == "[]" ? "" : text);
  size_t axis = 0;
  for (std::string part; std::getline(parts, part, ','); ++axis) {
    std::smatch found;
    if (axis == box.size() || part.size() > 100 || !std::regex_match(part, found, kRange))
      bad_input("",
                R"(the slice {} does not suit the shape {}; give start:stop:step for each dimension, as in "0:50, :")",
                quote(text), format_shape(shape));
    const auto number = [&](int group, int64_t usual) {
      return found[group].length() > 0 ? std::stoll(found[group]) : usual;
    };
    box[axis] = {number(1, 0), number(2, shape[axis]), number(3, 1)};
  }
  check_box(box, shape);
  return box;
}

void check_box(const Box& box, const Sizes& shape) {
  if (std::ssize(shape) > kMostAxes ||
      std::ranges::any_of(shape, [](int64_t size) { return size < 0 || size > kMostElements; }) ||
      product(shape) > kMostElements)
    bad_input("", "its shape is {}; give at most {} sizes, with at most 2^48 elements", format_shape(shape), kMostAxes);
  const auto fits = [](const Range& range, int64_t size) {
    return range.start >= 0 && range.start <= range.stop && range.stop <= size && range.step >= 1 &&
           range.step <= kInt32Max;
  };
  if (!std::ranges::equal(box, shape, fits))
    bad_input("",
              "the slice {} does not lie within the shape {}; give each dimension 0 <= start <= stop <= size, and a "
              "step above 0",
              to_string(box), format_shape(shape));
}

Range intersect(Range a, Range b) {
  const int64_t common = std::gcd(a.step, b.step), period = b.step / common, step = a.step * period;
  const int64_t from = std::max(a.start, b.start), stop = std::min(a.stop, b.stop);
  if (from >= stop || (b.start - a.start) % common != 0) return {};
  // a.start + k a.step = b.start, modulo b.step.
  const int64_t gap = ((b.start - a.start) / common % period + period) % period;
  int64_t start =
      a.start +
      (period == 1 ? 0 : gap * boost::integer::mod_inverse(a.step / common % period, period) % period * a.step);
  if (start < from) start += ceil_div(from - start, step) * step;
  return start < stop ? Range{start, stop, step} : Range{};
}

std::optional<Box> intersect(const Box& a, const Box& b) {
  Box shared;
  for (size_t i = 0; i < a.size(); ++i) {
    const Range range = intersect(a[i], b[i]);
    if (range.size() == 0) return std::nullopt;
    shared.push_back(range);
  }
  return shared;
}

std::vector<Box> windows_of(const Box& box, int64_t elements) {
  if (box.empty()) return {box};
  std::vector<Box> windows;
  const int64_t all = product(sizes_of(box));
  if (all == 0) return windows;
  const int64_t span = std::clamp<int64_t>(elements / (all / box[0].size()), 1, box[0].size()) * box[0].step;
  for (int64_t start = box[0].start; start < box[0].stop; start += span)
    windows.emplace_back(box)[0] = {start, std::min(start + span, box[0].stop), box[0].step};
  return windows;
}

}  // namespace shardwright
