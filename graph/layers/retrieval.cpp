// Ops that choose among all the rows of a table.
#include <cmath>

#include "graph/layers/blocks.h"
#include "graph/layers/sampling.h"
#include "graph/ops/scans.h"

namespace shardwright {
namespace {

constexpr int64_t kLargestK = 1 << 16;

Expr row_products(Expr a, Expr b) { return reduce(Op::ReduceSum, a * b, {a.rank() - 1}); }

Expr read_queries(const LayerContext& context, const ItemTable& items, int64_t most_axes) {
  const TensorType type = context.inputs[0].type();
  if (type.rank() < 2 || type.rank() > most_axes || type.dims.back() != Dim{items.width()} || type.elements() == 0 ||
      (context.batch && !type.is_by_sample())) {
    bad_input("", "the queries have the shape {}; give them the shape [batch, {}]{}, as wide as the table",
              to_string(type.dims), items.width(),
              most_axes > 2 ? fmt::format(" or [batch, T, {}]", items.width()) : "");
  }
  return to_float(context.inputs[0]);
}

void expect_ids(Expr ids, std::string_view role) {
  if (!is_integer(ids.dtype()))
    bad_input("", "the {} are {}; they must be int32 or int64", role, to_string(ids.dtype()));
}

/// As [queries, L].
Expr ids_to_leave_out(Expr ids, Dim queries) {
  expect_ids(ids, "ids to leave out");
  if (ids.rank() == 0 || ids.rank() > 2 || ids.dims()[0] != queries || ids.type().batch_axes() > 1 ||
      ids.type().elements() == 0) {
    bad_input("", "the ids to leave out have the shape {}; give them the shape [batch, L], with a row for each query",
              to_string(ids.dims()));
  }
  return ids.rank() == 1 ? expand(ids, 1) : ids;
}

Results top_k(const LayerContext& context) {
  const int64_t k = context["k"].integer(1, kLargestK);
  const ItemTable items(context, [&](int64_t rows) {
    if (k > rows)
      context["k"].refuse(fmt::format("the table has {}, so ask for at most that many", counted(rows, "row")));
    return k;
  });
  const Expr queries = read_queries(context, items, 2);
  std::vector<Expr> operands = {queries};
  if (context.inputs.size() > 1) operands.push_back(ids_to_leave_out(context.inputs[1], queries.dims()[0]));
  const Expr found = unary(Op::StopGradient, items.scan(Op::TopRows, operands, k));
  const Expr quotients = cast(slice(found, 1, k, 2 * k), DType::Int32) * kIdBase;
  const Expr ids = quotients + cast(slice(found, 1, 2 * k, 3 * k), DType::Int32);
  const Expr scores = slice(found, 1, 0, k);
  // The winners are looked up again for the gradient alone.
  const Expr rows = items.look_up(ids);
  const Expr again = row_products(rows, expand(queries, 1));
  const Expr learning = scores + (again - unary(Op::StopGradient, again));
  return std::vector{context.by_mode ? context.by_mode(learning, scores) : learning, ids};
}

/// -log of the share that the target has among itself and the negatives.
Expr sampled_losses(const LayerContext& context, const ItemTable& items, Expr queries, Expr targets, Expr own) {
  const int64_t last = queries.rank() - 1;
  const Sampler sampler = read_sampler(context, items);
  const Expr drawn = sampler.draw({{context["samples"].integer(1, kLargestWidth)}});
  const Expr is_item = items.is_live(drawn);
  const Expr negatives = select(is_item, drawn, filled(drawn, -1));
  Sizes of_scores = first_integers(last + 1);
  of_scores.back() = last + 1;
  Expr others =
      einsum(queries, items.look_up_shared(negatives), {first_integers(last + 1), {last + 1, last}, of_scores});
  if (sampler.log_chance) {
    others = others - sampler.log_chance(drawn);
    own = own - sampler.log_chance(targets);
  }
  const Expr never = filled(others, -INFINITY), is_other = logical_not(equal(expand(targets, last), negatives));
  others = select(logical_and(is_other, is_item), others, never);
  const Expr top = unary(Op::StopGradient, maximum(own, reduce(Op::ReduceMax, others, {last})));
  const Expr of_others = reduce(Op::ReduceSum, exp(others - expand(top, last)), {last});
  const Expr shifted = own - top;
  return log(exp(shifted) + of_others) - shifted;
}

/// For each position of a sample, or for its one.
struct RankedTargets {
  Expr queries;
  Expr rows;
  Expr ids;  ///< -1 for one that is not live.
  Expr are_given;

  RankedTargets last() const {
    if (ids.rank() == 1) return *this;
    const Expr is_last = last_that_holds(are_given);
    const auto pick = [&](Expr x) {
      return reduce(Op::ReduceSum, where(x.rank() == 3 ? expand(is_last, 2) : is_last, x), {1});
    };
    ids.graph->set_part(kOnlyChoosesIds);
    const Expr id = pick(ids);
    ids.graph->set_part("");
    return {pick(queries), pick(rows), id, cast(pick(to_number(is_last)), DType::Bool)};
  }
};

/// The `LossNode::rank`.
Expr rank_in_table(const LayerContext& context, const ItemTable& items, const RankedTargets& target) {
  // The scan sums in another order, so a score within rounding of the target's counts as a tie.
  const Expr terms = target.queries * target.rows;
  const Expr threshold = reduce(Op::ReduceSum, terms - maximum(terms, -terms) * kTieRounding, {1});
  Expr left_out = expand(target.ids, 1), can_win = items.is_live(target.ids);
  if (const std::optional<Field> name = context.node.optional("exclude")) {
    const Expr others = ids_to_leave_out(context.input(*name), target.ids.dims()[0]);
    can_win = logical_and(can_win, logical_not(reduce(Op::ReduceSum, to_number(equal(others, left_out)), {1})));
    left_out = concat({left_out, others}, 1);
  }
  const Expr rank = items.scan(Op::CountRows, {target.queries, left_out, threshold}) + 1;
  return where(target.are_given, select(can_win, rank, filled(rank, -1)));
}

Expr catalog_softmax(const LayerContext& context) {
  const std::optional<Field> frequencies = context.node.optional("frequencies");
  const bool samples = context.node.optional("samples").has_value();
  if (frequencies && !samples) frequencies->refuse(R"(it says how negatives are drawn, so give "samples" too)");
  const ItemTable items(context, [&](int64_t rows) { return frequencies && frequencies->is_list() ? rows : 1; });
  const Expr given = read_queries(context, items, 3);
  const int64_t last = given.rank() - 1;
  expect_ids(context.inputs[1], "targets");
  const Expr each = reduce(Op::ReduceSum, given, {last});
  const Expr targets = shaped_like(context.inputs[1], "targets", each, "queries, less their last axis,");
  std::optional<Expr> weights;
  if (context.inputs.size() > 2) weights = to_float(shaped_like(context.inputs[2], "weights", targets, "targets"));

  const Expr counts = items.is_live(targets);
  const Expr queries = where(expand(counts, last), given) * (1 / context["temperature"].positive_number());
  const Expr rows = items.look_up(targets);
  const Expr own = row_products(queries, rows);
  const Expr none = filled(targets, -1);
  context.graph.set_part(kOnlyChoosesIds);
  const Expr live = select(counts, targets, none);
  context.graph.set_part("");
  Expr losses = samples ? sampled_losses(context, items, queries, live, own)
                        : reshape(slice(items.scan(Op::LogSumRows, {queries, targets}), last, 0, 1), own.dims()) - own;
  if (weights) losses = losses * *weights;
  const Sizes all = first_integers(last);
  const Expr total = reduce(Op::ReduceSum, where(counts, losses), all);
  const Expr loss = ratio(total, reduce(Op::ReduceSum, to_float(counts), all));

  if (context.rank_by) {
    Expr is_given = logical_not(equal(targets, none));
    if (weights) is_given = logical_and(is_given, *weights);
    context.rank_by(rank_in_table(context, items, RankedTargets{given, rows, live, is_given}.last()));
  }
  return loss;
}

Expr sample_negatives(const LayerContext& context) {
  const ItemTable items(context, [](int64_t /*rows*/) { return 1; });
  expect_ids(context.inputs[0], "positives");
  const Expr positives = expand(context.inputs[0], context.inputs[0].rank());
  Dims dims = positives.dims();
  dims.back() = {context["samples"].integer(1, kLargestWidth)};
  // One row fewer is drawn from, and those from the positive on move up by one.
  const Expr first = items.first();
  const Expr drawn = random_below(context, broadcast_to(items.stop() - first - 1, dims), 0) + first;
  context.graph.set_part(kOnlyChoosesIds);
  const Expr moves = drawn >= positives;
  context.graph.set_part("");
  const Expr negatives = drawn + to_number(moves), none = filled(negatives, -1), has_item = items.is_live(positives);
  return select(logical_and(items.is_live(negatives), has_item), negatives, none);
}

}  // namespace

LayerFamily retrieval_layers() {
  const Attribute table = required({"table", schemas::kText, "The table of items."});
  return {
      "Retrieval",
      "A row's score is its dot product with the query. Where a vocabulary numbers the table, its row 0 and the rows "
      "that it has not filled are no items: they never win, are never sampled, and as a target count as padding. "
      "[Retrieval](retrieval.md) shows these ops at work.",
      {{.name = "top_k",
        .inputs = {"queries", "[ids to leave out]"},
        .meaning =
            "For each query `[B, D]`, the k best rows of the whole table, best first: `N:0` has their scores, and "
            "`N:1` their ids. Equal scores go to the lower id, and a score of NaN never wins. Where fewer than k "
            "rows remain, the ids are -1 and the scores -inf.",
        .attributes = {table, required({"k", schemas::integer(1, kLargestK), "At most the table's rows."})},
        .examples = {R"({"inputs": ["queries", "ids"], "table": "items", "k": 3})"},
        .expand = top_k},
       {.name = "catalog_softmax",
        .inputs = {"queries", "targets", "[weights]"},
        .meaning = "Cross-entropy in which each query, of `[B, D]` or `[B, T, D]`, must pick its target from all the "
                   "table's rows. It is Σ weight·loss over the targets that are not -1, divided by their number.",
        .attributes =
            {table,
             {"temperature", schemas::kPositive, "Divides the scores.", "1.0"},
             {"samples", schemas::integer(1),
              "Instead of all rows, so many are drawn in each step, for the whole batch. A query's own target is "
              "no negative for it."},
             frequencies_attribute(),
             {"exclude", schemas::kText, "An input of ids `[B, L]` that the metrics leave out of the ranking."}},
        .examples = {R"({"inputs": ["states", "ids", "weights"], "table": "items", "temperature": 0.5})",
                     R"({"inputs": ["queries", "lengths"], "table": "items", "samples": 6, "frequencies": "zipf"})"},
        .expand = catalog_softmax,
        .is_loss = true},
       {.name = "sample_negatives",
        .inputs = {"positives"},
        .meaning =
            "For each id, others of the table, along a new last axis. They are drawn uniformly in each step, and "
            "are -1 for padding. A prediction draws as the first step does. Look them up, and give their scores to "
            "`bpr`.",
        .attributes = {table, {"samples", schemas::integer(1), "The negatives for each positive.", "1"}},
        .examples = {R"({"inputs": ["lengths"], "table": "items", "samples": 2})"},
        .expand = sample_negatives}}};
}

}  // namespace shardwright
