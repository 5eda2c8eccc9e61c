// The primitives that take more than a few of ONNX's ops. graph/ops/ has their meanings.
#pragma once

#include "graph/graph.h"
#include "onnx_writer/shapes.h"
#include "onnx_writer/weights.h"

namespace shardwright::onnx {

/// A node of our graph, with the values of its operands. A table has none.
struct Site {
  const Graph& graph;
  const Node& node;
  const Shapes& shapes;
  Values operands;
  bool bfloat16_matmuls;

  const Dims& dims_of(size_t operand) const { return graph[node.inputs[operand]].type.dims; }
  /// As a matmul takes it.
  Value factor(Value x) const { return bfloat16_matmuls ? nearest_bfloat16(x) : x; }
};

/// The operands need only broadcast to each other.
Value elementwise(const Node& node, const Values& operands);
/// The same integers, unless the Cast `node` would change one. Then the run fails.
Value exactly_convertible(const Node& node, Value integers);

Value reduce_sum(const Site& site);
Value reduce_max(const Site& site);
Value einsum(const Site& site);

Value look_up(const Site& site, const StoredTable& table);
/// Of a `Put` of rows.
Value put(const Site& site);

/// The live rows go from `first` to below `stop`.
Value top_rows(const Site& site, const StoredTable& table, int64_t first, int64_t stop);
Value log_sum_rows(const Site& site, const StoredTable& table, int64_t first, int64_t stop);

}  // namespace shardwright::onnx
