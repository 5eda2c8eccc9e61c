// Ops that normalize, and activations that have parameters.
#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

Attribute eps_attribute(std::string usual) {
  return {"eps", schemas::number(0), "Added to the variance.", std::move(usual)};
}

Attribute momentum_attribute() {
  return {"momentum", schemas::number(0, 1), "The share of the way that a step moves the running statistics.", "0.1"};
}

Expr scale_and_shift(const LayerContext& context, Expr x) {
  const Expr scaled = x * context.parameter({"weight", {features(x)}, Initializer::constant(1)});
  return scaled + context.parameter({"bias", {features(x)}, Initializer::constant(0)});
}

Expr layer_norm(const LayerContext& context) {
  const Expr normal = normalized(to_float(context.inputs[0]), context["eps"].number(0));
  return context["elementwise_affine"].boolean() ? scale_and_shift(context, normal) : normal;
}

Expr standardize(const LayerContext& context, Expr x) {
  const auto statistic = [&](const char* name, double initial) {
    return context.parameter({name, {features(x)}, Initializer::constant(initial), {}, true});
  };
  const Expr running_mean = statistic("running_mean", 0);
  const Expr running_variance = statistic("running_var", 1);
  const double eps = context["eps"].number(0);
  const double momentum = context["momentum"].number(0, 1);
  if (x.rank() < 2)
    bad_input("", "the input has the shape {}; give it the shape [batch, ..., features]", to_string(x.dims()));
  if (context.frozen) {
    const Expr deviation = sqrt(running_variance + eps);
    return (x - running_mean) / deviation;
  }

  const Sizes others = first_integers(x.rank() - 1);
  const Expr mean = reduce_mean(x, others);
  const Expr centered = x - context.by_mode(mean, running_mean);
  const Expr variance = reduce_mean(centered * centered, others);
  const Expr normal = centered / sqrt(context.by_mode(variance, running_variance) + eps);

  const Expr count = count_over(x, others);
  context.observe(running_mean, mean, normal, momentum);
  const Expr one = filled(count, 1);
  context.observe(running_variance, variance * (count / maximum(count - 1, one)), normal, momentum);
  return normal;
}

Expr batch_norm(const LayerContext& context) {
  const Expr normal = standardize(context, to_float(context.inputs[0]));
  return context["affine"].boolean() ? scale_and_shift(context, normal) : normal;
}

Expr l2_normalize(const LayerContext& context) {
  const Expr x = to_float(context.inputs[0]);
  const Sizes axis = {read_axis(context["axis"], x)};
  const double eps = context["eps"].number(1e-18, 1e18);
  const Expr square = reduce(Op::ReduceSum, x * x, axis);
  return x / unreduce(sqrt(maximum(square, filled(square, eps * eps))), x.dims(), axis);
}

Expr prelu(const LayerContext& context) {
  const Expr x = to_float(context.inputs[0]);
  const int64_t count = context["num_parameters"].integer(1, kLargestWidth);
  if (count != 1 && count != features(x))
    context["num_parameters"].refuse(
        fmt::format("the input has the shape {}, so choose 1 or {}", to_string(x.dims()), features(x)));
  const Expr slope = context.parameter({"weight", {count}, Initializer::constant(0.25)});
  const Expr sloped = x * (count == 1 ? reshape(slope, {}) : slope);
  return select(x > filled(x, 0), x, sloped);
}

Expr dice(const LayerContext& context) {
  const Expr x = to_float(context.inputs[0]);
  const Expr gate = unary(Op::Sigmoid, standardize(context, x));
  const Expr alpha = context.parameter({"alpha", {features(x)}, Initializer::constant(0)});
  return x * (gate + (filled(gate, 1) - gate) * alpha);
}

}  // namespace

LayerFamily normalization_layers() {
  return {"Normalization",
          "Features are on the last axis. Batch statistics are over all other axes, and those of the global batch, "
          "however it is split.",
          {{.name = "layer_norm",
            .inputs = {"x"},
            .meaning = "(x - mean) / √(variance + eps) · weight + bias, with the statistics of the last axis.",
            .attributes = {eps_attribute("1e-5"), sizing({"elementwise_affine", schemas::kBoolean,
                                                          "Whether there are a weight and a bias.", "true"})},
            .parameters = "`N.weight` (1), `N.bias` (0)",
            .examples = {R"({"inputs": ["sequence"]})"},
            .expand = layer_norm},
           {.name = "batch_norm",
            .inputs = {"x"},
            .meaning = "The same with each feature's batch statistics in training, and with its running ones in "
                       "prediction and where the node is frozen. As in PyTorch, only the running variance is unbiased.",
            .attributes = {eps_attribute("1e-5"), momentum_attribute(),
                           sizing({"affine", schemas::kBoolean, "Whether there are a weight and a bias.", "true"})},
            .parameters = "`N.weight` (1), `N.bias` (0), `N.running_mean` (0), `N.running_var` (1)",
            .examples = {R"({"inputs": ["sequence"]})"},
            .expand = batch_norm},
           {.name = "l2_normalize",
            .inputs = {"x"},
            .meaning = "x / max(‖x‖, eps).",
            .attributes = {{"axis", schemas::kAxis, "That of the norm.", "-1"},
                           {"eps", schemas::number(1e-18, 1e18), "The least divisor.", "1e-12"}},
            .examples = {R"({"inputs": ["x"]})"},
            .expand = l2_normalize},
           {.name = "prelu",
            .inputs = {"x"},
            .meaning = "x where it is above 0, and otherwise weight·x.",
            .attributes = {sizing({"num_parameters", schemas::integer(1), "1, or the number of features.", "1"})},
            .parameters = "`N.weight` (0.25)",
            .examples = {R"({"inputs": ["x"]})", R"({"inputs": ["x"], "num_parameters": 4})"},
            .expand = prelu},
           {.name = "dice",
            .inputs = {"x"},
            .meaning = "p·x + (1 - p)·alpha·x, where p is the sigmoid of a `batch_norm` of x without weight and bias.",
            .attributes = {eps_attribute("1e-8"), momentum_attribute()},
            .parameters = "`N.alpha` (0), `N.running_mean` (0), `N.running_var` (1)",
            .examples = {R"({"inputs": ["x"]})"},
            .expand = dice}}};
}

}  // namespace shardwright
