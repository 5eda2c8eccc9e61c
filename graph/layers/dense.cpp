// Layers of matrix products.
#include "graph/layers/blocks.h"
#include "graph/layers/einsum.h"

namespace shardwright {
namespace {

constexpr int64_t kMostExperts = 1024;

Expr linear(const LayerContext& context) {
  const int64_t units = context["units"].integer(1, kLargestWidth);
  return affine(context, context.inputs[0], "", units, context["bias"].boolean());
}

Expr mlp(const LayerContext& context) {
  const Sizes widths = read_widths(context["widths"]);
  const Activation between = read_activation(context["activation"]);
  return perceptron(context, context.inputs[0], "", widths, between, read_activation(context["final_activation"]));
}

std::vector<Expr> mmoe(const LayerContext& context) {
  const int64_t count = context["experts"].integer(1, kMostExperts);
  const int64_t tasks = context["tasks"].integer(1, kMostExperts);
  const Sizes widths = read_widths(context["widths"]);
  const Activation activation = read_activation(context["activation"]);
  const Expr x = context.inputs[0];

  std::vector<Expr> experts, mixtures;
  for (int64_t e = 0; e < count; ++e)
    experts.push_back(perceptron(context, x, fmt::format("experts.{}.", e), widths, activation, activation));
  const int64_t last = x.rank() - 1;
  const Expr all = stack(experts, last);
  for (int64_t task = 0; task < tasks; ++task) {
    const Expr gate = softmax(times_weight(context, x, fmt::format("gates.{}.weight", task), count), last);
    mixtures.push_back(reshape(matmul(expand(gate, last), all), experts[0].dims()));
  }
  return mixtures;
}

Expr dropout(const LayerContext& context) {
  return dropped_out(context, to_float(context.inputs[0]), context["p"].number(0, 1));
}

}  // namespace

LayerFamily dense_layers() {
  return {
      "Dense layers",
      "They work on the last axis. Weights are `[in, out]`, the transpose of PyTorch's.",
      {{.name = "linear",
        .inputs = {"x"},
        .meaning = "x·weight + bias.",
        .attributes = {sizing(required({"units", schemas::integer(1), "The size of the result's last axis."})),
                       sizing({"bias", schemas::kBoolean, "Whether there is a bias.", "true"}),
                       bias_initializer_attribute()},
        .parameters = "`N.weight`, `N.bias`",
        .examples = {R"({"inputs": ["x"], "units": 2})"},
        .expand = linear},
       {.name = "mlp",
        .inputs = {"x"},
        .meaning = "Linear layers in a row.",
        .attributes = {widths_attribute("The units of each layer."),
                       activation_attribute("activation", "relu", "Between layers."),
                       activation_attribute("final_activation", "none", "After the last layer."),
                       bias_initializer_attribute()},
        .parameters = "`N.0.weight`, `N.0.bias`, `N.1.weight`, ...",
        .examples = {R"({"inputs": ["x"], "widths": [6, 2]})"},
        .expand = mlp},
       {.name = "mmoe",
        .inputs = {"x"},
        .meaning = "A multi-gate mixture of experts. Result `N:t` is the sum of the experts' results, weighted by "
                   "softmax(x·gate t).",
        .attributes = {sizing(required({"experts", schemas::integer(1, kMostExperts), "The number of experts."})),
                       sizing(
                           required({"tasks", schemas::integer(1, kMostExperts), "The number of gates and results."})),
                       widths_attribute("The units of each layer of an expert."),
                       activation_attribute("activation", "relu", "After every layer of an expert.")},
        .parameters = "`N.experts.E.L.weight` and `.bias` for layer L of expert E; `N.gates.T.weight`",
        .examples = {R"({"inputs": ["x"], "experts": 2, "tasks": 2, "widths": [4]})"},
        .expand = mmoe},
       {.name = "matmul",
        .inputs = {"a", "b"},
        .meaning = "As in NumPy: matrices in the last two axes, and the others broadcast.",
        .examples = {R"({"inputs": ["sequence", "matrix"]})", R"({"inputs": ["image", "matrices"]})"},
        .expand = [](const LayerContext& context) { return matmul(context.inputs[0], context.inputs[1]); }},
       {.name = "einsum",
        .inputs = {"a", "[b]"},
        .meaning = "NumPy's `einsum` of one or two inputs, as floats: their product, summed over the letters that the "
                   "result lacks. An axis of size 1 broadcasts against the same letter of the other input.",
        .attributes = {required({"equation", schemas::kText,
                                 "A letter for each axis of the inputs, and after `->` those of the result. No letter "
                                 "may stand twice in one of them, and there is no `...`."})},
        .examples = {R"({"inputs": ["sequence", "matrix"], "equation": "bse,ed->dbs"})",
                     R"({"inputs": ["sequence", "x"], "equation": "bse,cf->eb"})"},
        .expand = [](const LayerContext& context) { return einsum_of(context["equation"], context.inputs); }},
       {.name = "dropout",
        .inputs = {"x"},
        .meaning = "In training, zeroes elements at random and divides the others by 1 - p. The choice depends on the "
                   "seed, the node's name, the step and the element's index alone.",
        .attributes = {{"p", schemas::number(0, 1), "The chance that an element is dropped.", "0.5"}},
        .examples = {R"({"inputs": ["sequence"], "p": 0.25})"},
        .expand = dropout}}};
}

}  // namespace shardwright
