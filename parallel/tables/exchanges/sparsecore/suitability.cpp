#include "parallel/tables/exchanges/sparsecore/suitability.h"

#include <algorithm>

#include "graph/analysis/input_uses.h"

namespace shardwright {
namespace {

std::string_view obstacle_of(const Table& table) {
  if (has_row_state(table.optimizer))
    return "rowwise_adagrad keeps a number for each row, and its slots are as wide as rows";
  if (!table.optimizer.lazy)
    return "an optimizer that is not lazy moves all rows, and it updates only those that were read";
  if (table.bfloat16) return "it holds tables in float32 only";
  return table.quantization ? "it would round quantized rows in its own way" : "";
}

std::string_view obstacle_of(const Model& model, const Node& lookup) {
  const auto& settings = lookup.get<attributes::Lookup>();
  if (settings.combiner == Combiner::Max) return "it pools by sums, and cannot take a max";
  if (settings.max_norm > 0) return "it cannot apply max_norm";
  const auto is_computed = [&](NodeId id) { return !host_input(model, id); };
  return std::any_of(lookup.inputs.begin() + 1, lookup.inputs.end(), is_computed)
             ? "the host needs its ids, weights and fields as whole inputs, and the model computes or cuts some"
             : "";
}

}  // namespace

std::optional<int64_t> host_input(const Model& model, NodeId id) {
  const Graph& graph = model.graph;
  const auto widens = [&](const Node& node) {
    return node.op == Op::Cast && node.type.dtype == DType::Int64 && graph[node.inputs[0]].type.dtype == DType::Int32;
  };
  while (graph[id].op == Op::Reshape || widens(graph[id])) id = graph[id].inputs[0];
  return graph[id].op == Op::Cast ? std::nullopt : plain_input(model, id);
}

std::vector<std::string_view> sparsecore_obstacles(const Model& model) {
  std::vector<std::string_view> obstacles;
  for (const Table& table : model.tables) obstacles.push_back(obstacle_of(table));
  for (size_t id = 0; id < model.graph.size(); ++id) {
    const Node& node = model.graph[static_cast<NodeId>(id)];
    if (node.op != Op::Lookup) continue;
    std::string_view& obstacle = obstacles[node.get<attributes::Lookup>().table];
    if (obstacle.empty()) obstacle = obstacle_of(model, node);
  }
  return obstacles;
}

}  // namespace shardwright
