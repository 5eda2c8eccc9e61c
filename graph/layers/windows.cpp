// Ops that slide a window over an image. They gather the windows, and then work on those as on any tensor.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

constexpr int64_t kLargestWindow = 4096;

using Pair = std::array<int64_t, 2>;

std::string pair_schema(int64_t least) {
  const std::string size = schemas::integer(least, kLargestWindow);
  return schemas::either(size, schemas::list(size, 2, 2));
}

Pair read_pair(const Field& field, int64_t least) {
  if (!field.is_list()) return {field.integer(least, kLargestWindow), field.integer(least, kLargestWindow)};
  const Sizes sizes = field.integers(least, kLargestWindow);
  if (sizes.size() != 2) field.refuse("give one number, or [height, width]");
  return {sizes[0], sizes[1]};
}

/// Along the height or the width: [windows, positions in a window], which reach outside where there is padding.
Expr window_positions(const LayerContext& context, size_t side, Pair stride) {
  const Dims dims = context.inputs[0].dims();
  if (dims.size() != 4 || dims[1].is_batch() || dims[2].is_batch() || dims[3].is_batch() || dims[3].size == 0)
    bad_input("", "the input has the shape {}; give it the shape [batch, height, width, channels]", to_string(dims));
  const Pair kernel = read_pair(context["kernel_size"], 1);
  const int64_t dilation = read_pair(context["dilation"], 1)[side];
  const int64_t size = dims[1 + side].size;
  const int64_t reach = (kernel[side] - 1) * dilation + 1;

  const Field padding = context["padding"];
  int64_t padded = 0;
  if (!padding.is_text()) {
    padded = 2 * read_pair(padding, 0)[side];
  } else if (padding.one_of({"valid", "same"}) == 1) {
    padded = std::max<int64_t>(0, (ceil_div(size, stride[side]) - 1) * stride[side] + reach - size);
  }
  if (size + padded < reach) {
    bad_input("", "the input has the shape {}, and a window of {} does not fit in it; pad it, or use a smaller window",
              to_string(dims), format_shape({kernel[0], kernel[1]}));
  }
  const Expr starts =
      iota(context.graph, {(size + padded - reach) / stride[side] + 1}) * static_cast<double>(stride[side]);
  const int64_t before = padded / 2;
  const Expr offsets =
      iota(context.graph, {kernel[side]}) * static_cast<double>(dilation) - static_cast<double>(before);
  return expand(starts, 1) + offsets;
}

enum Label : int64_t { Sample, Row, KernelRow, Column, KernelColumn, Channel, Filter };

Expr conv2d(const LayerContext& context) {
  const Expr x = to_float(context.inputs[0]);
  const Pair stride = read_pair(context["stride"], 1);
  const Expr rows = window_positions(context, 0, stride);
  const Expr columns = window_positions(context, 1, stride);

  const int64_t filters = context["out_channels"].integer(1, kLargestWidth);
  const Sizes shape = {rows.dims()[1].size, columns.dims()[1].size, features(x), filters};
  const Initializer usual = Initializer::by_fan_in(product({shape[0], shape[1], shape[2]}));
  const Expr kernel = context.parameter({"weight", shape, usual, {3, 2, 0, 1}});
  const Expr result = einsum(take(take(x, rows, 1), columns, 3), kernel,
                             {{Sample, Row, KernelRow, Column, KernelColumn, Channel},
                              {KernelRow, KernelColumn, Channel, Filter},
                              {Sample, Row, Column, Filter}});
  return context["bias"].boolean() ? result + context.parameter({"bias", {filters}, usual}) : result;
}

Expr max_pool(const LayerContext& context) {
  const Expr x = to_float(context.inputs[0]);
  const Pair stride = read_pair(context.node.optional("stride").value_or(context["kernel_size"]), 1);
  const Expr rows = window_positions(context, 0, stride);
  const Expr columns = window_positions(context, 1, stride);

  const Expr everywhere = broadcast_to(scalar(context.graph, 1, DType::Bool), {x.dims()[1], x.dims()[2], {}});
  const Expr inside = take(take(everywhere, rows, 0), columns, 2);
  const Expr windows = take(take(x, rows, 1), columns, 3);
  return reduce(Op::ReduceMax, select(inside, windows, filled(windows, -INFINITY)), {KernelRow, KernelColumn});
}

}  // namespace

LayerFamily window_layers() {
  const Attribute kernel_size = required({"kernel_size", pair_schema(1), "The window."});
  const Attribute dilation = {"dilation", pair_schema(1), "The distance between a window's elements.", "1"};
  const Attribute padding = {
      "padding", schemas::either(schemas::words({"valid", "same"}), pair_schema(0)),
      "What is added on both sides, or `valid` for nothing, or `same` for ⌈size / stride⌉ windows, "
      "with any odd one after.",
      R"("valid")"};
  return {
      "Windows",
      "Images are `[B, height, width, channels]`. A size is one number, or `[height, width]`. The windows are copied "
      "out, so these suit the small images of a recommender, such as a history by its features.",
      {{.name = "conv2d",
        .inputs = {"image"},
        .meaning = "The cross-correlation with a kernel, plus a bias. Padding is zeros.",
        .attributes = {sizing(required({"out_channels", schemas::integer(1), "The size of the result's last axis."})),
                       sizing(kernel_size),
                       {"stride", pair_schema(1), "The distance between windows.", "1"},
                       padding,
                       dilation,
                       sizing({"bias", schemas::kBoolean, "Whether there is a bias.", "true"})},
        .parameters = "`N.weight`, of `[height, width, in, out]`; `N.bias`",
        .examples = {R"({"inputs": ["image"], "out_channels": 2, "kernel_size": 2, "padding": "same"})"},
        .expand = conv2d},
       {.name = "max_pool",
        .inputs = {"image"},
        .meaning = "The largest of each window, without its padding. Ties share the gradient.",
        .attributes = {kernel_size,
                       {"stride", pair_schema(1), "The distance between windows. Without it, their size."},
                       padding,
                       dilation},
        .examples = {R"({"inputs": ["image"], "kernel_size": 2})",
                     R"({"inputs": ["image"], "kernel_size": [3, 2], "stride": 2, "padding": [1, 0]})"},
        .expand = max_pool}}};
}

}  // namespace shardwright
