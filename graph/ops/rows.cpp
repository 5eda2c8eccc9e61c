// Primitives that open a sparse gradient, and apply it to a table that is whole on one device.
// A model has none of them, because there the tables' owners do this work.

#include <algorithm>

#include "graph/ops/primitive.h"

namespace shardwright {
namespace {

/// A sparse gradient has a row for each id of each of its lookups, and all rows for a softmax over the table.
int64_t count_rows(const Graph& graph, NodeId sparse) {
  const Node& node = graph[sparse];
  if (node.op == Op::LookupGradient) return graph[graph[node.inputs[0]].inputs[1]].type.elements();
  if (node.op == Op::LogSumGradient) return node.type.dims[0].size;
  int64_t count = 0;
  for (const NodeId part : node.inputs) count += count_rows(graph, part);
  return count;
}

Array evaluate_ids(const Evaluation& evaluation, const Node& node) {
  const Sizes& ids = evaluation[node.inputs[0]].ids;
  Array result{{ids.begin(), ids.end()}};
  result.values.resize(node.type.elements(), -1);
  return result;
}

Array evaluate_values(const Evaluation& evaluation, const Node& node) {
  Array result{evaluation[node.inputs[0]].values};
  result.values.resize(node.type.elements());
  return result;
}

Array evaluate_ranks(const Evaluation& evaluation, const Node& node) {
  Array result = evaluation[node.inputs[0]];
  std::vector<double> distinct = result.values;
  sort_distinct(distinct);
  for (double& value : result.values)
    value = static_cast<double>(std::ranges::lower_bound(distinct, value) - distinct.begin());
  return result;
}

Array evaluate_set_rows(const Evaluation& evaluation, const Node& node) {
  Array result = evaluation[node.inputs[0]];
  const int64_t width = node.type.dims[1].size;
  auto row = evaluation[node.inputs[2]].values.begin();
  for (const double id : evaluation[node.inputs[1]].values) {
    if (id >= 0) std::copy_n(row, width, result.values.begin() + static_cast<int64_t>(id) * width);
    row += width;
  }
  return result;
}

}  // namespace

std::vector<Primitive> row_primitives() {
  return {
      // An entry that does not count has the id -1 and a row of zeros, anywhere among the others.
      {.op = Op::RowIds,
       .name = "row_ids",
       .infer = [](const Graph& graph,
                   const Node& node) { return TensorType{DType::Int32, {{count_rows(graph, node.inputs[0])}}}; },
       .factors = whole_factors,
       .evaluate = evaluate_ids},
      {.op = Op::RowValues,
       .name = "row_values",
       .infer =
           [](const Graph& graph, const Node& node) {
             return TensorType{DType::Float32,
                               {{count_rows(graph, node.inputs[0])}, graph[node.inputs[0]].type.dims[1]}};
           },
       .factors = whole_factors,
       .evaluate = evaluate_values},
      // For each of some ids, the number of distinct ones below it.
      {.op = Op::Ranks,
       .name = "ranks",
       .infer = [](const Graph& graph, const Node& node) { return graph[node.inputs[0]].type; },
       .factors = whole_factors,
       .evaluate = evaluate_ranks},
      // A table, with the rows of some ids replaced. Equal ids must have equal rows, and -1 replaces none.
      {.op = Op::SetRows,
       .name = "set_rows",
       .infer = [](const Graph& graph, const Node& node) { return graph[node.inputs[0]].type; },
       .factors = whole_factors,
       .evaluate = evaluate_set_rows},
  };
}

}  // namespace shardwright
