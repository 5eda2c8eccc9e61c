// Arithmetic, reshaping and reductions, spelled as in NumPy.

#include <algorithm>

#include "graph/layers/layer.h"

namespace shardwright {
namespace {

int64_t read_axis(const Field& field, Expr x) {
  const int64_t axis = field.integer(-kInt32Max, kInt32Max);
  const int64_t rank = x.rank();
  if (rank == 0) field.refuse("the input is a scalar, which has no axes");
  if (axis < -rank || axis >= rank) {
    field.refuse(fmt::format("the input has the shape {}, so choose an axis from {} to {}", to_string(x.dims()), -rank,
                             rank - 1));
  }
  return axis < 0 ? axis + rank : axis;
}

/// The sizes that `shape` lists, with "batch" and -1 worked out. Those written as "batch" are marked.
Dims read_sizes(const Field& shape, const TensorType& from) {
  const auto batch = std::find_if(from.dims.begin(), from.dims.end(), [](const Dim& dim) { return dim.is_batch(); });
  TensorType to;
  std::optional<size_t> inferred;
  for (const Field& item : shape.items()) {
    if (item.is_text()) {
      item.one_of({"batch"});
      if (batch == from.dims.end()) item.refuse(fmt::format("the input, {}, has no batch axis", to_string(from.dims)));
      to.dims.push_back({batch->size / batch->per_sample, 1});
      continue;
    }
    const int64_t size = item.integer(-1, kMostElements);
    if (size == 0 || (size == -1 && inferred)) item.refuse("sizes are positive, and only one may be -1");
    if (size == -1) inferred = to.dims.size();
    to.dims.push_back({.size = std::abs(size)});
  }
  if (inferred) to.dims[*inferred].size = from.elements() / to.elements();
  if (to.elements() != from.elements()) {
    shape.refuse(fmt::format("the input has the shape {} with {}, so choose sizes with that product",
                             to_string(from.dims), counted(from.elements(), "element")));
  }
  return to.dims;
}

/// Follows each batch axis to the axis of the result that starts where it did.
Expr reshape_layer(const LayerContext& context) {
  const Field shape = context.node.required("shape");
  const Dims from = context.inputs[0].dims();
  const Dims written = read_sizes(shape, context.inputs[0].type());
  Dims to = written;
  for (Dim& dim : to) dim.per_sample = 0;

  bool keeps_samples = true;
  int64_t before = 1;
  for (const Dim& dim : from) {
    if (dim.is_batch()) {
      const int64_t batch = dim.size / dim.per_sample;
      std::optional<size_t> heir;
      int64_t start = 1;
      for (size_t i = 0; i < to.size(); start *= to[i++].size) {
        const bool fits = start == before && to[i].size % batch == 0 && !to[i].is_batch();
        if (fits && (!heir || (written[i].is_batch() && !written[*heir].is_batch()))) heir = i;
      }
      if (heir) to[*heir].per_sample = to[*heir].size / batch;
      keeps_samples = keeps_samples && heir;
    }
    before *= dim.size;
  }
  for (size_t i = 0; i < to.size(); ++i) keeps_samples = keeps_samples && (to[i].is_batch() || !written[i].is_batch());
  if (!keeps_samples) {
    shape.refuse(fmt::format("that would mix the samples of {}, so leave the batch where it is, as in [\"batch\", -1]",
                             to_string(from)));
  }
  return reshape(context.inputs[0], to);
}

Layer reduction(std::string name, const std::function<Expr(Expr, const Sizes&)>& reduce_axes) {
  const auto expand = [reduce_axes](const LayerContext& context) {
    const Expr x = context.inputs[0];
    Sizes axes = first_integers(x.rank());
    if (const auto listed = context.node.optional("axes")) {
      axes.clear();
      for (const Field& item : listed->items()) axes.push_back(read_axis(item, x));
      std::sort(axes.begin(), axes.end());
      if (std::adjacent_find(axes.begin(), axes.end()) != axes.end()) listed->refuse("name each axis once");
    }
    const Expr reduced = reduce_axes(x, axes);
    if (!context.node.or_default("keepdims", false).boolean()) return reduced;
    Dims kept = x.dims();
    for (const int64_t axis : axes) kept[axis] = {};
    return reshape(reduced, kept);
  };
  return {std::move(name), 1, 1, {"axes", "keepdims"}, {}, expand};
}

Layer arithmetic(std::string name, Op op) {
  return {std::move(name), 2, 2, {}, {}, [op](const LayerContext& context) {
            return binary(op, context.inputs[0], context.inputs[1]);
          }};
}

Expr concat_layer(const LayerContext& context) {
  return concat(context.inputs, read_axis(context.node.required("axis"), context.inputs[0]));
}

}  // namespace

std::vector<Layer> tensor_layers() {
  return {
      arithmetic("add", Op::Add),
      arithmetic("sub", Op::Sub),
      arithmetic("mul", Op::Mul),
      arithmetic("div", Op::Div),
      {"concat", 1, kInt32Max, {"axis"}, {}, concat_layer},
      {"reshape", 1, 1, {"shape"}, {}, reshape_layer},
      reduction("reduce_sum", [](Expr x, const Sizes& axes) { return reduce(Op::ReduceSum, x, axes); }),
      reduction("reduce_mean", reduce_mean),
      reduction("reduce_max", [](Expr x, const Sizes& axes) { return reduce(Op::ReduceMax, x, axes); }),
  };
}

}  // namespace shardwright
