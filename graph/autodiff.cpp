#include "graph/autodiff.h"

#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {
namespace {

Expr total(const std::vector<Expr>& terms) {
  if (terms.size() > 1 && terms[0].type().sparse) return make_node(Op::MergeRows, terms);
  Expr sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i];
  return sum;
}

}  // namespace

std::vector<std::optional<NodeId>> differentiate(Graph& graph, const std::vector<Seed>& seeds,
                                                 const std::vector<NodeId>& leaves, std::vector<Backward>* record) {
  std::vector<NodeId> results;
  NodeMap<std::vector<Expr>> terms(graph);
  for (const Seed& seed : seeds) {
    results.push_back(seed.result);
    terms[seed.result].push_back({&graph, seed.cotangent});
  }
  const std::vector<NodeId> order = graph.needed_for(results);

  NodeMap<bool> varies(graph);
  for (const NodeId leaf : leaves) varies[leaf] = true;
  for (const NodeId id : order) {
    if (graph[id].type.dtype != DType::Float32) continue;
    for (const NodeId input : graph[id].inputs) varies[id] = varies[id] || varies[input];
  }

  NodeMap<std::optional<NodeId>> gradients(graph);
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    if (!varies[*id] || terms[*id].empty()) continue;
    graph.set_scope(graph[*id].scope);
    const size_t first_sum = graph.size();
    const Expr cotangent = total(terms[*id]);
    gradients[*id] = cotangent.id;
    Backward backward{*id, cotangent.id, first_sum, graph.size()};
    if (const std::vector<NodeId> inputs = graph[*id].inputs; !inputs.empty()) {
      const Primitive& entry = primitive(graph[*id].op);
      ensure(entry.gradient != nullptr, fmt::format("{} has no gradient", entry.name));
      const Cotangents cotangents = entry.gradient({&graph, *id}, cotangent);
      for (size_t i = 0; i < inputs.size(); ++i) {
        backward.of_inputs.push_back(cotangents[i] ? std::optional(cotangents[i]->id) : std::nullopt);
        if (cotangents[i]) terms[inputs[i]].push_back(*cotangents[i]);
      }
    }
    backward.end = graph.size();
    if (record != nullptr) record->push_back(std::move(backward));
  }

  std::vector<std::optional<NodeId>> result;
  result.reserve(leaves.size());
  for (const NodeId leaf : leaves) result.push_back(gradients[leaf]);
  return result;
}

}  // namespace shardwright
