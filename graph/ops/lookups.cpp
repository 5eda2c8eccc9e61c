// Primitives that read a table, and their gradients.
//
// `LookupGradient` and `LookupWeightGradient` take the lookup itself and its cotangent. The first gives the table's
// gradient as (ids, rows), and `MergeRows` joins those of several lookups.

#include "graph/ops/plain_lookup.h"
#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {
namespace {

void check_operands(const Graph& graph, const Node& node) {
  const auto& lookup = node.get<attributes::Lookup>();
  const TensorType& ids = graph[node.inputs[1]].type;
  if (!is_integer(ids.dtype))
    bad_input("", "the ids are {}; they must be int32 or int64, and come before any weights", to_string(ids.dtype));
  const int64_t least_rank = lookup.pooling == Pooling::None ? 0 : (ids.has_batch() ? 2 : 1);
  if (ids.batch_axes() > (ids.has_batch_first() ? 1 : 0) || ids.rank() < least_rank || ids.elements() == 0) {
    bad_input("", "the ids have the shape {}; give them the shape [\"batch\", ..., L], where L may be 1",
              to_string(ids.dims));
  }
  for (size_t i = 2; i < node.inputs.size(); ++i) {
    const TensorType& other = graph[node.inputs[i]].type;
    if (other.dims != ids.dims) {
      bad_input("", "the ids have the shape {} and the {} {}; give them the same shape", to_string(ids.dims),
                i == 2 ? "weights" : "field ids", to_string(other.dims));
    }
    if (i == 3 && !is_integer(other.dtype)) {
      bad_input("", "the field ids are {}; they must be int32 or int64, and the order is ids, weights, field ids",
                to_string(other.dtype));
    }
  }
}

TensorType lookup_type(const Graph& graph, const Node& node) {
  check_operands(graph, node);
  const auto& lookup = node.get<attributes::Lookup>();
  Dims dims = graph[node.inputs[1]].type.dims;
  if (lookup.pooling != Pooling::None) dims.pop_back();
  if (lookup.pooling == Pooling::Fields || lookup.pooling == Pooling::Sequence) dims.push_back({.size = lookup.places});
  dims.push_back(graph[node.inputs[0]].type.dims[1]);
  return {DType::Float32, dims};
}

Cotangents lookup_gradient(Expr y, Expr g) {
  Cotangents result((*y.graph)[y.id].inputs.size());
  result[0] = make_node(Op::LookupGradient, {y, g});
  if (y.get<attributes::Lookup>().weighted) result[2] = make_node(Op::LookupWeightGradient, {y, g});
  return result;
}

const TensorType& lookup_operand_type(const Graph& graph, const Node& gradient, size_t operand) {
  return graph[graph[gradient.inputs[0]].inputs[operand]].type;
}

LookupGradients evaluate_gradients(const Evaluation& evaluation, const Node& node) {
  return PlainLookup(evaluation, evaluation.graph()[node.inputs[0]]).gradients(evaluation[node.inputs[1]]);
}

Array evaluate_merge(const Evaluation& evaluation, const Node& node) {
  Array result;
  for (const NodeId input : node.inputs) {
    const Array& part = evaluation[input];
    result.ids.insert(result.ids.end(), part.ids.begin(), part.ids.end());
    result.values.insert(result.values.end(), part.values.begin(), part.values.end());
  }
  return result;
}

Array evaluate_squares(const Evaluation& evaluation, const Node& node) {
  double squares = 0;
  for (const NodeId input : node.inputs) {
    const Array& gradient = evaluation[input];
    const int64_t width = evaluation.graph()[input].type.dims[1].size;
    std::map<int64_t, double> sums;  // By their place in the table.
    for (int64_t i = 0; i < std::ssize(gradient.values); ++i)
      sums[gradient.ids[i / width] * width + i % width] += gradient.values[i];
    for (const auto& [place, sum] : sums) squares += sum * sum;
  }
  return {{squares}};
}

}  // namespace

std::vector<Primitive> lookup_primitives() {
  return {
      {.op = Op::Lookup,
       .name = "lookup",
       .infer = lookup_type,
       .factors = sample_factors,
       .gradient = lookup_gradient,
       .evaluate = [](const Evaluation& evaluation,
                      const Node& node) { return PlainLookup(evaluation, node).result(); },
       .nearest_kink = [](const Evaluation& evaluation,
                          const Node& node) { return PlainLookup(evaluation, node).nearest_kink(); }},
      {.op = Op::LookupGradient,
       .name = "lookup_gradient",
       .infer =
           [](const Graph& graph, const Node& node) {
             return TensorType{DType::Float32, lookup_operand_type(graph, node, 0).dims, true};
           },
       .factors = sample_factors,
       .evaluate = [](const Evaluation& evaluation,
                      const Node& node) { return evaluate_gradients(evaluation, node).table; }},
      {.op = Op::LookupWeightGradient,
       .name = "lookup_weight_gradient",
       .infer = [](const Graph& graph, const Node& node) { return lookup_operand_type(graph, node, 2); },
       .factors = sample_factors,
       .evaluate = [](const Evaluation& evaluation,
                      const Node& node) { return evaluate_gradients(evaluation, node).weights; }},
      {.op = Op::MergeRows,
       .name = "merge_rows",
       .infer = [](const Graph& graph, const Node& node) { return graph[node.inputs[0]].type; },
       .factors = sample_factors,
       .evaluate = evaluate_merge},
      // The squared norm of the gradients of all tables, once those of equal rows are summed.
      {.op = Op::RowSquares,
       .name = "row_squares",
       .infer = [](const Graph&, const Node&) { return TensorType{}; },
       .factors = whole_factors,
       .evaluate = evaluate_squares},
  };
}

}  // namespace shardwright
