// Ops that rearrange, repeat and join tensors, spelled as in NumPy.
#include <algorithm>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

/// The sizes that `shape` lists, with "batch" and -1 worked out. Those written as "batch" are marked.
Dims read_sizes(const LayerContext& context) {
  const Field shape = context["shape"];
  const TensorType from = context.inputs[0].type();
  const auto batch = std::find_if(from.dims.begin(), from.dims.end(), [](const Dim& dim) { return dim.is_batch(); });
  TensorType to;
  std::optional<size_t> inferred;
  for (const Field& item : shape.items()) {
    if (item.is_text()) {
      item.one_of({"batch"});
      if (!context.batch && from.rank() > 0) {
        to.dims.push_back(from.dims[0]);
        continue;
      }
      if (batch == from.dims.end()) item.refuse(fmt::format("the input, {}, has no batch axis", to_string(from.dims)));
      to.dims.push_back({batch->size / batch->per_sample, 1});
      continue;
    }
    const int64_t size = item.integer(-1, kMostElements);
    if (size == 0 || (size == -1 && inferred)) item.refuse("sizes are positive, and only one may be -1");
    if (size == -1) inferred = to.dims.size();
    to.dims.push_back({.size = std::abs(size)});
  }
  if (inferred) to.dims[*inferred].size = from.elements() / std::max<int64_t>(to.elements(), 1);
  if (to.elements() != from.elements()) {
    shape.refuse(fmt::format("the input has the shape {} with {}, so give reshape sizes with that product",
                             to_string(from.dims), counted(from.elements(), "element")));
  }
  return to.dims;
}

/// Follows each batch axis to the axis of the result that starts where it did.
Expr reshape_layer(const LayerContext& context) {
  const Field shape = context["shape"];
  const Dims from = context.inputs[0].dims();
  const Dims written = read_sizes(context);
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

Expr transpose_layer(const LayerContext& context) {
  const Expr x = context.inputs[0];
  Sizes order = first_integers(x.rank());
  std::reverse(order.begin(), order.end());
  if (const auto listed = context.node.optional("axes")) {
    order = read_axes(*listed, x);
    if (std::ssize(order) != x.rank())
      listed->refuse(fmt::format("the input has the shape {}, so give transpose all its axes", to_string(x.dims())));
  }
  return transpose(x, order);
}

Expr broadcast_layer(const LayerContext& context) {
  const Expr x = context.inputs[0];
  const Dims dims = read_dims(context["shape"], context.batch);
  if (broadcast_dims(x.dims(), dims) != dims) {
    bad_input("", "the shape {} cannot be stretched to {}; only axes of size 1 can grow, and none can go",
              to_string(x.dims()), to_string(dims));
  }
  return broadcast_to(x, dims);
}

Expr concat_layer(const LayerContext& context) {
  return concat(context.inputs, read_axis(context["axis"], context.inputs[0]));
}

Expr stack_layer(const LayerContext& context) {
  return stack(context.inputs, read_axis(context["axis"], context.inputs[0], 1));
}

}  // namespace

LayerFamily shape_layers() {
  const std::string size = schemas::integer(1, kMostElements);
  const std::string with_one_unknown = fmt::format(
      R"({{"type": "array", "items": {}, "contains": {{"const": -1}}, "minContains": 0, "maxContains": 1, "maxItems": 8}})",
      schemas::either(R"({"enum": ["batch", -1]})", size));
  return {
      "Shapes",
      "The batch axis is followed through every op, and a last batch may be partial. So these are refused: joining or "
      "cutting along the batch, a `reshape` that mixes samples, and broadcasting the batch against another axis.",
      {{.name = "reshape",
        .inputs = {"x"},
        .meaning = "The same elements in another shape.",
        .attributes = {required(
            {"shape", with_one_unknown, R"(Sizes, `"batch"`, and at most one -1 for what is left.)"})},
        .examples = {R"({"inputs": ["sequence"], "shape": ["batch", -1]})", R"({"inputs": ["x"], "shape": [-1, 2]})"},
        .expand = reshape_layer},
       {.name = "transpose",
        .inputs = {"x"},
        .meaning = "The axes in another order.",
        .attributes = {{"axes", schemas::axes(),
                        "The input's axis for each of the result's. Without it, the reverse order."}},
        .examples = {R"({"inputs": ["sequence"], "axes": [2, 0, 1]})"},
        .expand = transpose_layer},
       {.name = "broadcast",
        .inputs = {"x"},
        .meaning = "Repeats x along new first axes, and along those of size 1.",
        .attributes = {required({"shape", schemas::dims(), R"(Sizes and `"batch"`.)"})},
        .examples = {R"({"inputs": ["vector"], "shape": [2, 4]})"},
        .expand = broadcast_layer},
       {.name = "concat",
        .inputs = {"tensors..."},
        .meaning = "Joins them along an axis that they have.",
        .attributes = {required({"axis", schemas::kAxis, "That axis."})},
        .examples = {R"({"inputs": ["x", "weights"], "axis": 1})"},
        .expand = concat_layer},
       {.name = "stack",
        .inputs = {"tensors..."},
        .meaning = "Joins them along a new axis.",
        .attributes = {{"axis", schemas::kAxis, "Its place in the result.", "0"}},
        .examples = {R"({"inputs": ["x", "y"], "axis": 1})"},
        .expand = stack_layer}}};
}

}  // namespace shardwright
