#include "graph/autodiff.h"

#include <algorithm>

#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {
namespace {

/// The sum of the terms. It is sparse only if it `may_be_sparse` and all of them are.
Expr total(std::vector<Expr> terms, bool may_be_sparse) {
  const auto is_sparse = [](Expr term) { return term.type().sparse; };
  if (may_be_sparse && std::ranges::all_of(terms, is_sparse))
    return terms.size() == 1 ? terms[0] : make_node(Op::MergeRows, terms);
  for (Expr& term : terms) {
    if (!is_sparse(term)) continue;
    const Expr rows = make_node(Op::RowValues, {term});
    term = densify(make_node(Op::RowIds, {term}), rows, term.dims()[0].size);
  }
  Expr sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i];
  return sum;
}

}  // namespace

std::vector<std::optional<NodeId>> differentiate(Graph& graph, const std::vector<Seed>& seeds,
                                                 const std::vector<NodeId>& leaves, std::vector<Backward>* record) {
  NodeMap<std::vector<Expr>> terms(graph);
  for (const Seed& seed : seeds) terms[seed.result].push_back({&graph, seed.cotangent});
  const std::vector<NodeId> order = graph.needed_for(collect(seeds, &Seed::result));

  NodeMap<bool> varies(graph);
  for (const NodeId leaf : leaves) varies[leaf] = true;
  for (const NodeId id : order) {
    if (graph[id].type.dtype != DType::Float32) continue;
    for (const NodeId input : graph[id].inputs) varies[id] = varies[id] || varies[input];
  }

  NodeMap<std::optional<NodeId>> gradients(graph);
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const std::vector<NodeId> inputs = graph[*id].inputs;
    graph.set_scope(graph[*id].scope);
    // A row that is looked up counts as touched, even if no gradient reaches it, unless its lookup says otherwise.
    if (terms[*id].empty() && graph[*id].op == Op::Lookup && graph[inputs[0]].op == Op::Table && varies[inputs[0]])
      terms[*id].push_back(filled({&graph, *id}, 0));
    if (!varies[*id] || terms[*id].empty()) continue;
    const bool goes_on = std::ranges::any_of(inputs, [&](NodeId input) { return varies[input]; });
    const size_t first_sum = graph.size();
    const Expr cotangent = total(terms[*id], !goes_on);
    gradients[*id] = cotangent.id;
    Backward backward{*id, cotangent.id, first_sum, graph.size()};
    if (goes_on) {
      const Primitive& entry = primitive(graph[*id].op);
      if (entry.gradient == nullptr)
        bad_input("", "a lookup has no second derivative, and an update of rows no first; use take instead");
      const Cotangents cotangents = entry.gradient({&graph, *id}, cotangent);
      for (size_t i = 0; i < inputs.size(); ++i) {
        backward.of_inputs.push_back(cotangents[i] ? std::optional(cotangents[i]->id) : std::nullopt);
        if (cotangents[i]) terms[inputs[i]].push_back(*cotangents[i]);
      }
    }
    backward.end = graph.size();
    if (record != nullptr) record->push_back(std::move(backward));
  }

  return collect(leaves, [&](NodeId leaf) { return gradients[leaf]; });
}

}  // namespace shardwright
