// Ops that combine the elements along axes.
#include <algorithm>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

Layer reduction(std::string name, std::string meaning, Expr (*reduce_axes)(Expr, const Sizes&)) {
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
          .examples = {R"({"inputs": ["sequence"], "axes": [0, -1]})"},
          .expand = expand};
}

Expr reduce_max(Expr x, const Sizes& axes) {
  for (const int64_t axis : axes) {
    if (x.dims()[axis].size == 0)
      bad_input("", "axis {} of {} is empty, and has no largest element; reduce another", axis, to_string(x.dims()));
  }
  return reduce(Op::ReduceMax, x, axes);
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
       along_axis("softmax", "eˣ / Σ eˣ.", softmax), along_axis("log_softmax", "x - log Σ eˣ.", log_softmax)}};
}

}  // namespace shardwright
