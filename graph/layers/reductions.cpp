// Ops that combine the elements along axes.
#include <algorithm>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

Layer reduction(std::string name, std::string meaning, Expr (*reduce_axes)(Expr, const Sizes&),
                std::string_view example_axes = "0, -1") {
  const auto expand = [reduce_axes](const LayerContext& context) {
    const Expr x = context.inputs[0];
    const std::optional<Field> listed = context.node.optional("axes");
    Sizes axes = listed ? read_axes(*listed, x) : first_integers(x.rank());
    std::ranges::sort(axes);
    const Expr reduced = reduce_axes(x, axes);
    if (!context["keepdims"].boolean()) return reduced;
    Dims kept = x.dims();
    for (const int64_t axis : axes) kept[axis] = {};
    return reshape(reduced, kept);
  };
  return {.name = std::move(name),
          .inputs = {"x"},
          .meaning = std::move(meaning),
          .attributes = {{"axes", schemas::axes(), "The axes to reduce. Without it, all."},
                         {"keepdims", schemas::kBoolean, "Keeps them, with size 1.", "false"}},
          .examples = {fmt::format(R"({{"inputs": ["sequence"], "axes": [{}]}})", example_axes)},
          .expand = expand};
}

void expect_elements(Expr x, const Sizes& axes, std::string_view wanted) {
  for (const int64_t axis : axes) {
    if (x.dims()[axis].size == 0)
      bad_input("", "axis {} of {} is empty, and has no {} element; reduce another", axis, to_string(x.dims()), wanted);
  }
}

Expr reduce_max(Expr x, const Sizes& axes) {
  expect_elements(x, axes, "largest");
  return reduce(Op::ReduceMax, x, axes);
}

Expr reduce_min(Expr x, const Sizes& axes) {
  expect_elements(x, axes, "smallest");
  return axes.empty() ? x : order_reversed(reduce(Op::ReduceMax, order_reversed(x), axes));
}

/// Multiplies the halves of an axis until one position is left. Nothing is divided, so the gradient is right at zeros.
Expr multiplied_along(Expr x, int64_t axis) {
  for (int64_t size = x.dims()[axis].size; size > 1; size = x.dims()[axis].size) {
    const int64_t half = size / 2;
    const Expr front = slice(x, axis, 0, half);
    const Expr pairs = front * slice(x, axis, half, 2 * half);
    x = size % 2 == 0 ? pairs : concat({pairs, slice(x, axis, size - 1, size)}, axis);
  }
  return x;
}

Expr reduce_prod(Expr x, const Sizes& axes) {
  const Dims dims = x.dims();
  const Dims kept = collect(other_axes(x.rank(), axes), [&](int64_t axis) { return dims[axis]; });
  for (const int64_t axis : axes) {
    if (dims[axis].is_batch()) {
      bad_input("", "axis {} of {} is the batch, which has no product; list others in \"axes\", or sum logarithms",
                axis, to_string(dims));
    }
  }
  x = to_number(x);
  if (x.type().elements() == 0) return broadcast_to(scalar(*x.graph, 1, x.dtype()), kept);
  for (const int64_t axis : axes) x = multiplied_along(x, axis);
  return reshape(x, kept);
}

Layer along_axis(std::string name, std::string meaning, Expr (*function)(Expr, int64_t)) {
  return {.name = std::move(name),
          .inputs = {"x"},
          .meaning = std::move(meaning),
          .attributes = {{"axis", schemas::kAxis, "That of the sum.", "-1"}},
          .examples = {R"({"inputs": ["x"]})", R"({"inputs": ["x"], "axis": 0})"},
          .expand = [function](const LayerContext& context) {
            return function(to_float(context.inputs[0]), read_axis(context["axis"], context.inputs[0]));
          }};
}

}  // namespace

LayerFamily reduction_layers() {
  return {
      "Reductions",
      "Along the batch, they cover the global batch, and never the samples that only fill up a last, partial one.",
      {reduction("reduce_sum", "The sum.", [](Expr x, const Sizes& axes) { return reduce(Op::ReduceSum, x, axes); }),
       reduction("reduce_mean", "The mean.", reduce_mean),
       reduction("reduce_max", "The largest. Ties share the gradient.", reduce_max),
       reduction("reduce_min", "The smallest. Ties share the gradient.", reduce_min),
       reduction("reduce_prod", "The product, along any axes but the batch.", reduce_prod, "1, 2"),
       along_axis("softmax", "eˣ / Σ eˣ.", softmax), along_axis("log_softmax", "x - log Σ eˣ.", log_softmax)}};
}

}  // namespace shardwright
