#include "graph/analysis/host_ids.h"

#include "graph/analysis/input_uses.h"
#include "support/text.h"

namespace shardwright {
namespace {

std::vector<NodeId> all_lookups(const Graph& graph) {
  std::vector<NodeId> lookups;
  for (size_t i = 0; i < graph.size(); ++i) {
    if (graph[static_cast<NodeId>(i)].op == Op::Lookup) lookups.push_back(static_cast<NodeId>(i));
  }
  return lookups;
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

std::optional<TableIds> host_ids(const Model& model, const Node& lookup) {
  const auto& settings = lookup.get<attributes::Lookup>();
  const std::optional<int64_t> input = host_input(model, lookup.inputs[1]);
  if (!input) return std::nullopt;
  const bool needs_weights = settings.weighted && model.tables[settings.table].keyed;
  TableIds ids{settings.table, *input, needs_weights ? plain_input(model, lookup.inputs[2]) : std::nullopt};
  if (settings.pooling == Pooling::Sequence && model.tables[settings.table].keyed)
    std::tie(ids.length, ids.most) = std::pair(model.graph[lookup.inputs[1]].type.dims.back().size, settings.places);
  return ids;
}

std::vector<TableIds> host_ids(const Model& model, const std::vector<NodeId>& nodes) {
  std::vector<TableIds> all;
  for (const NodeId id : nodes) {
    if (static_cast<size_t>(id) >= model.graph.size() || model.graph[id].op != Op::Lookup) continue;
    if (const std::optional<TableIds> ids = host_ids(model, model.graph[id])) all.push_back(*ids);
  }
  sort_distinct(all);
  return all;
}

Sizes most_ids_of_a_batch(const Model& model) {
  std::vector<TableIds> all = host_ids(model, all_lookups(model.graph));
  for (TableIds& ids : all) ids = {ids.table, ids.input, std::nullopt};
  sort_distinct(all);
  Sizes most(model.tables.size());
  for (const TableIds& ids : all) most[ids.table] += model.input_type(ids.input).elements();
  return most;
}

Names why_hidden_from_host(const Model& model) {
  Names reasons = collect(model.tables, [](const Table& table) -> std::string {
    return table.optimizer.lazy ? "" : "its optimizer is not lazy, so a step changes all its rows";
  });
  for (const NodeId id : all_lookups(model.graph)) {
    const Node& node = model.graph[id];
    if (!host_ids(model, node))
      reasons[node.get<attributes::Lookup>().table] = "the model computes the ids of " + quote(node.scope);
  }
  for (size_t i = 0; i < model.graph.size(); ++i) {
    const Node& node = model.graph[static_cast<NodeId>(i)];
    if (node.op == Op::LiveRows)
      reasons[node.get<attributes::Scan>().table] = quote(node.scope) + " ranks or samples all its rows";
  }
  return reasons;
}

}  // namespace shardwright
