#include "graph/reference/evaluate.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/primitive.h"
#include "support/interrupt.h"

namespace shardwright {

void Evaluation::compute(const std::vector<NodeId>& results) {
  allow_interrupt();
  for (const NodeId id : graph_.needed_for(results)) {
    if (values_[id]) continue;
    const Node& node = graph_[id];
    values_[id] = node.type.elements() == 0 ? Array{} : primitive(node.op).evaluate(*this, node);
    if (node.type.dtype != DType::Int32) continue;
    for (double& value : values_[id]->values) value -= 0x1p32 * std::floor((value + 0x1p31) / 0x1p32);  // Wraps.
  }
}

double largest_magnitude(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

double nearest_gap(const std::vector<double>& gaps, const std::vector<double>& values) {
  double least = INFINITY;
  for (const double gap : gaps) least = gap != 0 && std::isfinite(gap) ? std::min(least, std::abs(gap)) : least;
  return least / largest_magnitude(values);
}

Sizes offsets_along(const Sizes& shape, const Sizes& axes) {
  Sizes strides(shape.size(), 0);
  int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= shape[*axis];
  }
  Sizes offsets = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Sizes longer;
    longer.reserve(offsets.size() * shape[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace shardwright
