// Dense layers, feature interactions and losses.

#include "graph/layers/layer.h"

namespace shardwright {
namespace {

constexpr int64_t kMostLayers = 1024;
constexpr int64_t kMostInteracting = 2048;

using Activation = std::optional<Op>;

Activation read_activation(const Field& field) {
  return field.choice(
      Choices<Activation>{{"relu", Op::Relu}, {"sigmoid", Op::Sigmoid}, {"tanh", Op::Tanh}, {"none", std::nullopt}});
}

/// The size of the last axis, on which dense layers work.
int64_t features(Expr x) {
  const Dims dims = x.dims();
  if (dims.empty() || dims.back().is_batch()) {
    bad_input("", "the input has the shape {}, whose last axis holds no features; reshape it to [\"batch\", 1]",
              to_string(dims));
  }
  return dims.back().size;
}

Expr times_weight(const LayerContext& context, Expr x, const std::string& name, int64_t units) {
  const int64_t in = features(x);
  return matmul(to_float(x), context.parameter(name, {in, units}, in));
}

Expr affine(const LayerContext& context, Expr x, const std::string& prefix, int64_t units) {
  const Expr weighted = times_weight(context, x, prefix + "weight", units);
  return weighted + context.parameter(prefix + "bias", {units}, features(x));
}

Expr linear(const LayerContext& context) {
  const int64_t units = context.node.required("units").integer(1, kLargestWidth);
  const bool bias = context.node.or_default("bias", true).boolean();
  return bias ? affine(context, context.inputs[0], "", units)
              : times_weight(context, context.inputs[0], "weight", units);
}

Expr mlp(const LayerContext& context) {
  const Sizes widths = context.node.required("widths").integers(1, kLargestWidth);
  if (widths.empty() || std::ssize(widths) > kMostLayers) {
    context.node.required("widths").refuse(fmt::format("list from 1 to {} widths", kMostLayers));
  }
  const Activation between = read_activation(context.node.or_default("activation", "relu"));
  const Activation last = read_activation(context.node.or_default("final_activation", "none"));
  Expr x = context.inputs[0];
  for (size_t i = 0; i < widths.size(); ++i) {
    x = affine(context, x, fmt::format("{}.", i), widths[i]);
    if (const Activation activation = i + 1 < widths.size() ? between : last) x = make_node(*activation, {x});
  }
  return x;
}

Expr cross(const LayerContext& context) {
  const int64_t count = context.node.required("layers").integer(1, kMostLayers);
  const std::optional<Field> rank = context.node.optional("rank");
  const Expr first = to_float(context.inputs[0]);
  const int64_t width = features(first);
  Expr x = first;
  for (int64_t i = 0; i < count; ++i) {
    const std::string prefix = fmt::format("{}.", i);
    const Expr narrow = rank ? times_weight(context, x, prefix + "v", rank->integer(1, kLargestWidth)) : x;
    const Expr wide = times_weight(context, narrow, prefix + (rank ? "u" : "weight"), width);
    const Expr gate = wide + context.parameter(prefix + "bias", {width}, width);
    x = first * gate + x;
  }
  return x;
}

/// The inputs as one [B, F, D].
Expr stack_features(const std::vector<Expr>& inputs) {
  const Dims first = inputs[0].dims();
  std::vector<Expr> parts;
  for (const Expr& input : inputs) {
    const Dims dims = input.dims();
    const bool shaped = (dims.size() == 2 || dims.size() == 3) && !dims[1].is_batch() && !dims.back().is_batch();
    if (!shaped)
      bad_input("", "an input has the shape {}; give tensors of [batch, D] or [batch, F, D]", to_string(dims));
    if (dims[0] != first[0] || dims.back() != first.back()) {
      bad_input("",
                "the inputs have the shapes {} and {}; give them the same last axis, for example with a linear layer",
                to_string(first), to_string(dims));
    }
    parts.push_back(dims.size() == 3 ? to_float(input) : reshape(to_float(input), {dims[0], Dim{}, dims[1]}));
  }
  return parts.size() == 1 ? parts[0] : concat(parts, 1);
}

Expr dot_interaction(const LayerContext& context) {
  const bool upper = context.node.or_default("triangle", "upper").one_of({"upper", "lower"}) == 0;
  const Expr x = stack_features(context.inputs);
  const int64_t count = x.dims()[1].size;
  if (count < 2 || count > kMostInteracting) {
    bad_input("", "the inputs hold {}; give from 2 to {}", counted(count, "feature"), kMostInteracting);
  }
  Sizes pairs;
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = upper ? i + 1 : 0; j < (upper ? count : i); ++j) pairs.push_back(i * count + j);
  }
  const Expr products = make_node(Op::Einsum, {x, x}, attributes::Einsum{{0, 1, 3}, {0, 2, 3}, {0, 1, 2}});
  return make_node(Op::Pick, {reshape(products, {x.dims()[0], {.size = count * count}})},
                   attributes::Pick{std::move(pairs)});
}

/// `x` in the shape of the logits. Broadcasting [B] against [B, 1] would silently compare every pair of samples.
Expr like_logits(Expr x, Expr logits, std::string_view role) {
  const auto squeezed = [](Dims dims) {
    if (dims.size() == 2 && dims[1] == Dim{}) dims.pop_back();
    return dims;
  };
  if (squeezed(x.dims()) != squeezed(logits.dims())) {
    bad_input("", "the logits have the shape {} and the {} {}; give them equal shapes, or [batch] with [batch, 1]",
              to_string(logits.dims()), role, to_string(x.dims()));
  }
  return reshape(to_float(x), logits.dims());
}

Expr bce_with_logits(const LayerContext& context) {
  const Expr logits = to_float(context.inputs[0]);
  const Expr on_labels = like_logits(context.inputs[1], logits, "labels") * logits;
  Expr loss = make_node(Op::Softplus, {logits}) - on_labels;
  if (context.inputs.size() == 3) loss = loss * like_logits(context.inputs[2], logits, "weights");
  return reduce_mean(loss, first_integers(loss.rank()));
}

}  // namespace

std::vector<Layer> dense_layers() {
  return {
      {"linear", 1, 1, {"units", "bias"}, {"units", "bias"}, linear},
      {"mlp", 1, 1, {"widths", "activation", "final_activation"}, {"widths"}, mlp},
      {"cross", 1, 1, {"layers", "rank"}, {"layers", "rank"}, cross},
      {"dot_interaction", 1, kInt32Max, {"triangle"}, {}, dot_interaction},
      {"bce_with_logits", 2, 3, {}, {}, bce_with_logits, true},
  };
}

}  // namespace shardwright
