// Ops that give a scalar to minimise.
#include <cmath>
#include <limits>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

Expr weighted_mean(const LayerContext& context, Expr losses, std::string_view role) {
  if (context.inputs.size() == 3) losses = losses * shaped_like(context.inputs[2], "weights", losses, role);
  return reduce_mean(losses, first_integers(losses.rank()));
}

Expr bce_with_logits(const LayerContext& context) {
  const Expr logits = to_float(context.inputs[0]);
  if (context.batch && context.graph[logits.id].op == Op::Sigmoid)
    context.graph.doubt("its logits come from a sigmoid, and it applies another; give it what goes into that sigmoid");
  const Expr labels = to_float(shaped_like(context.inputs[1], "labels", logits, "logits"));
  // The gradient of softplus(x) - label·x is sigmoid(x) - 1 for a label of 1, which loses all its digits as x grows.
  const Expr if_false = unary(Op::Softplus, logits);
  const Expr of_false = (filled(labels, 1) - labels) * if_false;
  const Expr losses = labels * unary(Op::Softplus, -logits) + of_false;
  return weighted_mean(context, losses, "logits");
}

/// A logarithm that is cut off gets a harmless operand, or its gradient would be 0 / 0.
Expr bce(const LayerContext& context) {
  constexpr double kLeastLogarithm = -100;
  const Expr p = to_float(context.inputs[0]);
  const Expr labels = to_float(shaped_like(context.inputs[1], "labels", p, "probabilities"));
  const Expr zero = filled(p, 0), one = filled(p, 1), least = filled(p, kLeastLogarithm);
  // Some devices take subnormal numbers for 0, and on the others 1 / p would overflow.
  const Expr is_tiny = filled(p, std::numeric_limits<float>::min()) > p;
  const Expr is_zero = logical_and(is_tiny, p >= zero), is_one = equal(p, one);
  const Expr if_true = select(is_zero, least, log(select(is_zero, one, p)));
  const Expr if_false = select(is_one, least, unary(Op::Log1p, -select(is_one, zero, p)));
  const Expr of_false = (labels - one) * if_false;
  return weighted_mean(context, of_false - labels * if_true, "probabilities");
}

Expr mse(const LayerContext& context) {
  const Expr predictions = to_float(context.inputs[0]);
  const Expr error = predictions - shaped_like(context.inputs[1], "targets", predictions, "predictions");
  return weighted_mean(context, error * error, "predictions");
}

Expr softmax_cross_entropy(const LayerContext& context) {
  const Expr logits = to_float(context.inputs[0]);
  const Dim classes{features(logits)};
  if (classes.size == 1)
    context.graph.doubt(
        "its logits have one class, so the loss is always 0; give a logit for each class, or use bce_with_logits");
  const int64_t last = logits.rank() - 1;
  Dims leading = logits.dims();
  leading.pop_back();

  Expr labels = context.inputs[1];
  if (labels.dims() != logits.dims() || (labels.dtype() != DType::Float32 && classes.size == 1)) {
    Dims dims = labels.dims();
    if (dims.size() > leading.size() && dims.back() == Dim{}) dims.pop_back();
    if (dims != leading) {
      bad_input("",
                "the logits have the shape {} and the labels {}; give classes of {}, or probabilities like the logits",
                to_string(logits.dims()), to_string(labels.dims()), to_string(leading));
    }
    const Expr each_class = iota(context.graph, classes);
    labels = equal(expand(reshape(labels, leading), last), each_class);
  }
  const Expr logs = log_softmax(logits, last);
  const Expr terms = labels.dtype() == DType::Bool ? where(labels, logs) : labels * logs;
  return weighted_mean(context, -reduce(Op::ReduceSum, terms, {last}), "examples");
}

Expr bpr(const LayerContext& context) {
  const Expr better = to_float(context.inputs[0]), worse = to_float(context.inputs[1]);
  const Dims own = without_unit_column(better).dims(), others = worse.dims();
  if (others.size() != own.size() + 1 || !std::equal(own.begin(), own.end(), others.begin())) {
    const Expr margin = shaped_like(worse, "negatives", better, "positives") - better;
    return weighted_mean(context, unary(Op::Softplus, margin), "positives");
  }
  const int64_t last = worse.rank() - 1;
  const Expr margins = worse - expand(reshape(better, own), last);
  return weighted_mean(context, reduce_mean(unary(Op::Softplus, margins), {last}), "positives");
}

/// Whether the elements of a vector are equal, for each pair of them.
Expr equal_pairs(Expr x) {
  const Dims square = {x.dims()[0], x.dims()[0]};
  const Expr rows = broadcast_to(expand(x, 1), square);
  return equal(rows, broadcast_to(x, square));
}

template <typename Build>
Expr for_padding(Graph& graph, Build build) {
  graph.set_part("padding.");
  const Expr result = build();
  graph.set_part("");
  return result;
}

Expr in_batch_softmax(const LayerContext& context) {
  const Expr items = context.inputs[1];
  const Dims dims = items.dims();
  if (dims.size() != 2 || dims[1].is_batch() || context.inputs[0].dims() != dims) {
    bad_input("", "the queries have the shape {} and the items {}; give both the shape [batch, D]",
              to_string(context.inputs[0].dims()), to_string(dims));
  }
  const Expr queries = to_float(context.inputs[0]) * (1 / context["temperature"].positive_number());
  Expr logits = einsum(queries, items, {{0, 2}, {1, 2}, {0, 1}});
  const Expr sample = iota(context.graph, dims[0]);
  const Expr own = equal_pairs(sample);

  std::vector<Expr> further;
  std::optional<Expr> real;
  for (size_t i = 2; i < context.inputs.size(); ++i) {
    const Expr given = further.emplace_back(shaped_like(context.inputs[i], "probabilities or ids", sample, "samples"));
    if (i == 3 && (given.dtype() == DType::Float32) == (context.inputs[2].dtype() == DType::Float32))
      bad_input("", "its last two inputs are of one kind; give float probabilities and integer ids");
    if (given.dtype() != DType::Float32)
      real = for_padding(context.graph,
                         [&] { return logical_not(equal(given, scalar(context.graph, -1, DType::Int32))); });
  }
  for (Expr given : further) {
    if (given.dtype() == DType::Float32) {
      if (real) given = for_padding(context.graph, [&] { return select(*real, given, filled(given, 1)); });
      logits = logits - log(given);
    } else {
      const Expr never = filled(logits, -INFINITY);
      const Expr others = logical_not(own);
      logits = select(logical_and(equal_pairs(given), others), never, logits);
    }
  }
  const auto mean_loss = [&](Expr x) {
    return -reduce_mean(reduce(Op::ReduceSum, where(own, log_softmax(x, 1)), {1}), {0});
  };
  if (!real) return mean_loss(logits);

  // A query that is padding sees its own item alone, so it has no loss and no gradient.
  const Expr over_all = mean_loss(for_padding(context.graph, [&] {
    const Expr real_columns = expand(*real, 0);
    const Expr both_real = logical_and(expand(*real, 1), real_columns);
    const Expr never = filled(logits, -INFINITY);
    return select(select(own, own, both_real), logits, never);
  }));
  return for_padding(context.graph, [&] {
    const Expr real_share = reduce_mean(*real, {0});
    return over_all * ratio(filled(over_all, 1), real_share);
  });
}

}  // namespace

LayerFamily loss_layers() {
  return {
      "Losses",
      "Each is Σ weight·loss / count over the global batch. They never broadcast: shapes are equal, or `[B]` with "
      "`[B, 1]`.",
      {{.name = "bce_with_logits",
        .inputs = {"logits", "labels", "[weights]"},
        .meaning =
            "Binary cross-entropy. Labels lie from 0 to 1, and may be integers. An input with any other is refused.",
        .examples = {R"({"inputs": ["x", "y", "positive"]})"},
        .expand = bce_with_logits,
        .is_loss = true,
        .takes_labels = true},
       {.name = "bce",
        .inputs = {"probabilities", "labels", "[weights]"},
        .meaning = "The same from probabilities, as PyTorch's `BCELoss`. A logarithm is cut off at -100, and has no "
                   "gradient there, so 0 and 1 give a finite loss. A probability outside them gives NaN. Prefer "
                   "`bce_with_logits`, which still learns where a sigmoid has rounded to 0 or 1.",
        .examples = {R"({"inputs": ["probabilities", "y", "positive"]})"},
        .expand = bce,
        .is_loss = true,
        .takes_labels = true},
       {.name = "mse",
        .inputs = {"predictions", "targets", "[weights]"},
        .meaning = "The squared error.",
        .examples = {R"({"inputs": ["x", "y"]})"},
        .expand = mse,
        .is_loss = true},
       {.name = "softmax_cross_entropy",
        .inputs = {"logits", "labels", "[weights]"},
        .meaning = "Over the last axis. Labels are probabilities like the logits, or class numbers without that axis. "
                   "The number -1 is padding, which is as a weight of 0. An input with any other number that is no "
                   "class is refused.",
        .examples = {R"({"inputs": ["x", "lengths"]})", R"({"inputs": ["x", "positive", "chances"]})"},
        .expand = softmax_cross_entropy,
        .is_loss = true,
        .takes_labels = true},
       {.name = "bpr",
        .inputs = {"positives", "negatives", "[weights]"},
        .meaning =
            "Bayesian personalized ranking: -log sigmoid(positive - negative), on scores. The negatives may have "
            "one more axis at the end, over which the loss is averaged.",
        .examples = {R"({"inputs": ["x", "y"]})", R"({"inputs": ["weights", "sequence", "weights"]})"},
        .expand = bpr,
        .is_loss = true},
       {.name = "in_batch_softmax",
        .inputs = {"queries", "items", "[probabilities]", "[item ids]"},
        .meaning =
            "Cross-entropy in which each query `[B, D]` must pick its own item from all those of the global batch, "
            "by dot product / temperature - log(probability). Float probabilities `[B]` are the chance that "
            "each item is sampled, and an input with one that is not above 0 is refused. With integer ids `[B]`, other "
            "copies of a query's own item are no negatives, and a position whose id is -1 is padding: it is no query "
            "and no negative, and the mean is over the others. So give the ids wherever there is padding.",
        .attributes = {{"temperature", schemas::kPositive, "Divides the dot products.", "1.0"}},
        .examples = {R"({"inputs": ["x", "y", "chances", "lengths"], "temperature": 0.5})"},
        .expand = in_batch_softmax,
        .is_loss = true}}};
}

}  // namespace shardwright
