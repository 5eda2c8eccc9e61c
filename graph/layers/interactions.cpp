// Ops that cross features with each other.
#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

constexpr int64_t kMostInteracting = 2048;

Expr cross(const LayerContext& context) {
  const int64_t count = context["layers"].integer(1, kMostLayers);
  const std::optional<Field> rank = context.node.optional("rank");
  const Expr first = to_float(context.inputs[0]);
  const int64_t width = features(first);
  Expr x = first;
  for (int64_t i = 0; i < count; ++i) {
    const std::string prefix = fmt::format("{}.", i);
    const Expr narrow = rank ? times_weight(context, x, prefix + "v", rank->integer(1, kLargestWidth)) : x;
    const Expr wide = times_weight(context, narrow, prefix + (rank ? "u" : "weight"), width);
    const Expr gate = wide + context.parameter({prefix + "bias", {width}, Initializer::by_fan_in(width)});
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
  const bool upper = context["triangle"].one_of({"upper", "lower"}) == 0;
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

Expr fm(const LayerContext& context) {
  const Expr x = stack_features(context.inputs);
  const Expr total = reduce(Op::ReduceSum, x, {1});
  const Expr squares = reduce(Op::ReduceSum, x * x, {1});
  return expand(reduce(Op::ReduceSum, total * total - squares, {1}) * 0.5, 1);
}

}  // namespace

LayerFamily interaction_layers() {
  return {
      "Feature interactions",
      "The features of `dot_interaction` and `fm` are any number of tensors `[B, D]` or `[B, F, D]`.",
      {{.name = "cross",
        .inputs = {"x₀"},
        .meaning = "DCN-v2's cross layers: x ← x₀ ⊙ (x·v·u + bias) + x, once for each.",
        .attributes = {sizing(required({"layers", schemas::integer(1, kMostLayers), "The number of layers."})),
                       sizing({"rank", schemas::integer(1), "The inner size of v and u. Without it, a full matrix."}),
                       bias_initializer_attribute()},
        .parameters = "`N.0.v`, `N.0.u`, `N.0.bias`, ...; at full rank `N.0.weight`, `N.0.bias`, ...",
        .examples = {R"({"inputs": ["x"], "layers": 2, "rank": 2})"},
        .expand = cross},
       {.name = "dot_interaction",
        .inputs = {"features..."},
        .meaning = "The dot products of all pairs of F features: `[B, F(F-1)/2]`.",
        .attributes = {{"triangle", schemas::words({"upper", "lower"}),
                        "The order (0,1), (0,2), ..., or else (1,0), (2,0), (2,1), ...", R"("upper")"}},
        .examples = {R"({"inputs": ["x", "y", "sequence"]})"},
        .expand = dot_interaction},
       {.name = "fm",
        .inputs = {"features..."},
        .meaning = "A factorization machine's second-order term: the sum of those dot products, as `[B, 1]`.",
        .examples = {R"({"inputs": ["sequence"]})"},
        .expand = fm}}};
}

}  // namespace shardwright
