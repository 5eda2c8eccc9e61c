#include "strategies/dense.h"

#include <algorithm>

#include "graph/ops/primitive.h"

namespace shardwright {
namespace {

std::optional<int64_t> first_batch_factor(const TensorType& type, const Sizes& labels) {
  for (int64_t i = 0; i < type.rank(); ++i) {
    if (type.dims[i].is_batch() && labels[i] != Factors::kWhole) return labels[i];
  }
  return std::nullopt;
}

/// Of several, the one that the operands are already split by. A broadcast serves its users instead.
std::optional<int64_t> batch_factor(const Graph& graph, const Node& node) {
  const Factors factors = primitive(node.op).factors(graph, node);
  for (size_t i = 0; i < node.inputs.size() && node.op != Op::Broadcast; ++i) {
    if (const auto factor = first_batch_factor(graph[node.inputs[i]].type, factors.operands[i])) return factor;
  }
  return first_batch_factor(node.type, factors.result);
}

}  // namespace

NodeMap<Strategy> split_batch(const Graph& graph, const Mesh& mesh) {
  NodeMap<Strategy> strategies(graph);
  NodeMap<bool> pending(graph);
  for (size_t i = 0; i < graph.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    const Node& node = graph[id];
    const bool passes_sums = primitive(node.op).linear && std::all_of(node.inputs.begin(), node.inputs.end(),
                                                                      [&](NodeId input) { return pending[input]; });
    const int64_t choice =
        passes_sums ? Strategy::kKeepsPending : batch_factor(graph, node).value_or(Strategy::kRepeats);
    strategies[id].axes.assign(mesh.axes.size(), choice);
    pending[id] = !shard_node(graph, node, strategies[id]).result.pending.empty();
  }
  return strategies;
}

Plan data_parallel_plan(const Graph& graph, const Cluster& cluster) {
  const Mesh mesh{{{"data", cluster.devices()}}};
  return {cluster, mesh, {}, split_batch(graph, mesh)};
}

}  // namespace shardwright
