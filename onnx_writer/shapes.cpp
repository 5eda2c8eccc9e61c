#include "onnx_writer/shapes.h"

#include <algorithm>

namespace shardwright::onnx {
namespace {

std::vector<Dims> each_alone(const Dims& dims) {
  return collect(dims, [](Dim dim) { return Dims{dim}; });
}

int64_t planned_size(const Dims& dims) { return product(collect(dims, &Dim::size)); }

}  // namespace

bool Shapes::varies(const Dims& dims) const { return batch_ && std::ranges::any_of(dims, &Dim::is_batch); }

Value Shapes::sizes_of(const std::vector<Dims>& groups) const {
  if (std::ranges::none_of(groups, [&](const Dims& group) { return varies(group); }))
    return builder_.integers(collect(groups, planned_size));
  const auto size_of_group = [&](const Dims& group) {
    const Sizes factors = collect(group, [](Dim dim) { return dim.is_batch() ? dim.per_sample : dim.size; });
    Value size = builder_.integers({product(factors)});
    for (const Dim dim : group) size = dim.is_batch() ? size * *batch_ : size;
    return size;
  };
  return concat(collect(groups, size_of_group), 0);
}

Value Shapes::shape_of(const Dims& dims) const { return sizes_of(each_alone(dims)); }

Value Shapes::size_of(Dim dim) const { return call("Squeeze", {shape_of({dim})}); }

Value Shapes::positions(Dim dim) const {
  return call("Range", {builder_.scalar(Element::Int64, 0), size_of(dim), builder_.scalar(Element::Int64, 1)});
}

Value Shapes::reshape(Value x, const Dims& dims) const { return merge(x, each_alone(dims)); }

Value Shapes::merge(Value x, const std::vector<Dims>& groups) const {
  if (builder_[x.id].op == "Reshape") x.id = builder_[x.id].inputs[0];
  const Sizes sizes = collect(groups, [&](const Dims& group) { return varies(group) ? -1 : planned_size(group); });
  // A constant shape lets a runtime infer the other sizes, and so fuse the nodes that follow.
  if (std::ranges::count(sizes, -1) <= 1) return call("Reshape", {x, builder_.integers(sizes)});
  return call("Reshape", {x, sizes_of(groups)}, {{"allowzero", int64_t{1}}});
}

Value Shapes::expand(Value x, const Dims& dims) const { return call("Expand", {x, shape_of(dims)}); }

Value Shapes::full(Element type, const Dims& dims, double value) const {
  return expand(builder_.scalar(type, value), dims);
}

}  // namespace shardwright::onnx
