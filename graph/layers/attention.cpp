// Ops that attend to a sequence.
#include <cmath>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

Expr din_attention(const LayerContext& context) {
  const Expr query = to_float(context.inputs[0]);
  expect_sequence(context.inputs[1], "keys");
  const Dims dims = context.inputs[1].dims();
  if (query.dims() != Dims{dims[0], dims[2]}) {
    bad_input("", "the query has the shape {} and the keys {}; give them the shapes [batch, D] and [batch, T, D]",
              to_string(query.dims()), to_string(dims));
  }
  const Expr mask = real_positions(context.inputs[2], context.inputs[1]);
  const Expr floats = to_float(context.inputs[1]);
  const Expr keys = where(expand(mask, 2), floats);

  Sizes widths = read_widths(context["widths"]);
  widths.push_back(1);
  const Expr queries = unreduce(query, dims, {1});
  const Expr pairs = concat({queries, keys, queries - keys, queries * keys}, 2);
  const Expr scores =
      reshape(perceptron(context, pairs, "", widths, read_activation(context["activation"]), [](Expr x) { return x; }),
              mask.dims());
  const Expr weights = context["softmax"].boolean() ? masked_softmax(scores, mask) : where(mask, scores);
  return einsum(weights, keys, {{0, 1}, {0, 1, 2}, {0, 2}});
}

/// What broadcasts to [B, heads, queries, keys], if anything is hidden.
std::optional<Expr> visible_pairs(const LayerContext& context) {
  const Dims queries = context.inputs[0].dims();
  const Dims keys = context.inputs[1].dims();
  std::optional<Expr> visible;
  if (context.inputs.size() == 4) {
    const Expr given = context.inputs[3];
    const bool by_pair = given.dims() == Dims{queries[0], queries[1], keys[1]};
    visible = expand(by_pair ? cast(given, DType::Bool) : expand(real_positions(given, context.inputs[1]), 1), 1);
  }
  if (!context["is_causal"].boolean()) return visible;
  const Expr key_positions = iota(context.graph, keys[1]);
  const Expr earlier = expand(iota(context.graph, queries[1]), 1) >= key_positions;
  return visible ? logical_and(*visible, earlier) : earlier;
}

Expr attention(const LayerContext& context) {
  const std::vector<Expr>& in = context.inputs;
  const Names roles = {"queries", "keys", "values"};
  for (size_t i = 0; i < roles.size(); ++i) expect_sequence(in[i], roles[i]);
  if (in[0].dims()[0] != in[1].dims()[0] || in[1].dims()[0] != in[2].dims()[0] || in[1].dims()[1] != in[2].dims()[1]) {
    bad_input("",
              "the queries have the shape {}, the keys {} and the values {}; give them one batch, and the last two one "
              "length",
              to_string(in[0].dims()), to_string(in[1].dims()), to_string(in[2].dims()));
  }
  const int64_t width = features(in[0]);
  const int64_t heads = read_heads(context);
  const bool bias = context["bias"].boolean();

  enum Label : int64_t { Sample, Head, Query, Key, Column };
  const auto by_head = [&](Expr x, const std::string& prefix) {
    return reshape(affine(context, x, prefix, width, bias), {x.dims()[0], x.dims()[1], {heads}, {width / heads}});
  };
  const Expr queries = by_head(in[0], "query.") * std::sqrt(static_cast<double>(heads) / static_cast<double>(width));
  const Expr keys = by_head(in[1], "key.");
  const Expr values = by_head(in[2], "value.");
  const Sizes of_queries = {Sample, Query, Head, Column};
  const Sizes of_keys = {Sample, Key, Head, Column};
  const Sizes of_pairs = {Sample, Head, Query, Key};

  const Expr scores = einsum(queries, keys, {of_queries, of_keys, of_pairs});
  const std::optional<Expr> visible = visible_pairs(context);
  const Expr weights = visible ? masked_softmax(scores, broadcast_to(*visible, scores.dims())) : softmax(scores, 3);
  return affine(context, reshape(einsum(weights, values, {of_pairs, of_keys, of_queries}), in[0].dims()), "output.",
                width, bias);
}

}  // namespace

LayerFamily attention_layers() {
  return {
      "Attention",
      "A mask is `[B, T]`, boolean or float, and is true or not 0 where a key is real. It may instead be integer "
      "lengths, `[B]` or `[B, 1]`.",
      {{.name = "din_attention",
        .inputs = {"query", "keys", "mask"},
        .meaning = "The sum of the real keys `[B, T, D]`, each weighted by its score against the query `[B, D]`. The "
                   "score is an MLP of (q, k, q - k, q ⊙ k), with one more layer, of width 1 and without activation. "
                   "An empty history gives 0.",
        .attributes = {sizing({"widths", widths_attribute("").schema, "The hidden layers of the score.", "[80, 40]"}),
                       activation_attribute("activation", "sigmoid", "After each hidden layer."),
                       {"softmax", schemas::kBoolean, "Normalizes the scores over the real keys.", "false"}},
        .parameters = "`N.0.weight`, `N.0.bias`, `N.1.weight`, ...",
        .examples = {R"({"inputs": ["x", "sequence", "mask"], "widths": [2]})",
                     R"({"inputs": ["x", "sequence", "lengths"], "widths": [2], "softmax": true})"},
        .expand = din_attention},
       {.name = "attention",
        .inputs = {"queries", "keys", "values", "[mask]"},
        .meaning = "Multi-head attention on `[B, T, D]`: each head has consecutive columns of the projections, and "
                   "gives softmax(q·kᵀ / √(D / heads))·v. The mask may also be `[B, queries, keys]`. A query that sees "
                   "no key gets 0, before the output's projection.",
        .attributes = {required({"num_heads", schemas::integer(1), "The number of heads, which divides D."}),
                       sizing({"bias", schemas::kBoolean, "Whether the projections have biases.", "true"}),
                       {"is_causal", schemas::kBoolean, "Query i sees the keys up to i.", "false"}},
        .parameters = "`N.query.weight` and `.bias`, and the same for `key`, `value` and `output`",
        .examples = {R"({"inputs": ["sequence", "sequence", "sequence", "mask"], "num_heads": 2, "is_causal": true})"},
        .expand = attention}}};
}

}  // namespace shardwright
