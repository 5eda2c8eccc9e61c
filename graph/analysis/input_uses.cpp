#include "graph/analysis/input_uses.h"

#include <algorithm>

#include "graph/ops/primitive.h"
#include "graph/ops/scans.h"
#include "graph/source.h"

namespace shardwright {
namespace {

/// Whether the lookup is a bag whose weights and fields, if it has any, come with the entries of its ids.
bool ignores_places(const Model& model, const Node& lookup, int64_t ids) {
  const Pooling pooling = lookup.get<attributes::Lookup>().pooling;
  return (pooling == Pooling::Bag || pooling == Pooling::Fields) && lookup.inputs[1] == model.inputs[ids].node &&
         std::all_of(lookup.inputs.begin() + 2, lookup.inputs.end(), [&](NodeId operand) {
           const std::optional<int64_t> input = plain_input(model, operand);
           return input && model.sources->inputs[*input].follows() &&
                  static_cast<int64_t>(model.sources->inputs[*input].other) == ids;
         });
}

void find_uses_of_places(const Model& model, std::vector<InputUse>& uses) {
  const Graph& graph = model.graph;
  const auto before_broadcasts = [&](NodeId id) {
    while (graph[id].op == Op::Broadcast || graph[id].op == Op::Reshape || graph[id].op == Op::Cast)
      id = graph[id].inputs[0];
    return id;
  };
  for (InputUse& use : uses) use.is_only_pooled = use.is_id;
  for (size_t i = 0; i < graph.size(); ++i) {
    const Node& node = graph[static_cast<NodeId>(i)];
    for (const NodeId operand : node.inputs) {
      const std::optional<int64_t> input =
          graph[operand].op == Op::Argument ? plain_input(model, operand) : std::nullopt;
      if (input && !(node.op == Op::Lookup && ignores_places(model, node, *input))) uses[*input].is_only_pooled = false;
    }
    if (node.op != Op::Greater || graph[before_broadcasts(node.inputs[1])].op != Op::Iota) continue;
    if (const auto input = plain_input(model, before_broadcasts(node.inputs[0]))) uses[*input].is_mask_length = true;
  }
}

}  // namespace

std::vector<InputUse> find_input_uses(const Model& model) {
  const Graph& graph = model.graph;
  NodeMap<InputUse> uses(graph);
  const auto bound = [&](NodeId id, int64_t limit, bool is_id) {
    uses[id].limit = std::min(uses[id].limit.value_or(limit), limit);
    uses[id].is_id = uses[id].is_id || is_id;
  };
  for (size_t i = graph.size(); i-- > 0;) {
    const Node& node = graph[static_cast<NodeId>(i)];
    const InputUse use = uses[static_cast<NodeId>(i)];
    if (node.op == Op::Lookup) {
      const auto& lookup = node.get<attributes::Lookup>();
      const Table& table = model.tables[lookup.table];
      bound(node.inputs[1], table.keyed ? kInt64Max : table.rows(), true);
      uses[node.inputs[1]].tables.push_back(lookup.table);
      if (lookup.weighted) uses[node.inputs[2]].is_weight = true;
      if (lookup.pooling == Pooling::Fields) bound(node.inputs[3], lookup.places, false);
    } else if (family_of(node.op) == OpFamily::Scan) {
      if (node.inputs.size() <= ScanIds) continue;
      const int64_t table = node.get<attributes::Scan>().table;
      bound(node.inputs[ScanIds], model.tables[table].rows(), true);
      uses[node.inputs[ScanIds]].tables.push_back(table);
    } else if (use.limit && node.part != kOnlyChoosesIds) {
      // Ids that are computed: each term of a sum gets half of the range, and only moved ids may be padding.
      const bool moves = family_of(node.op) == OpFamily::Movement || node.op == Op::Take || node.op == Op::Select ||
                         node.op == Op::StopGradient || node.op == Op::ByMode || node.op == Op::Cast;
      for (size_t k = node.op == Op::Select ? 1 : 0; k < (node.op == Op::Take ? 1 : node.inputs.size()); ++k) {
        const NodeId input = node.inputs[k];
        bound(input, moves ? *use.limit : ceil_div(*use.limit, 2), use.is_id && moves);
        if (Sizes& tables = uses[input].tables; moves) {
          tables.insert(tables.end(), use.tables.begin(), use.tables.end());
          sort_distinct(tables);
        }
        if (use.enters_arithmetic || !moves) uses[input].enters_arithmetic = true;
      }
    }
  }
  std::vector<InputUse> result = collect(model.inputs, [&](const Input& input) { return uses[input.node]; });
  for (InputUse& use : result) {
    for (const int64_t table : use.limit == kInt64Max ? use.tables : Sizes{})
      use.keys = std::max(use.keys.value_or(0), model.tables[table].keyed->capacity);
  }
  if (model.sources) find_uses_of_places(model, result);
  return result;
}

std::optional<int64_t> plain_input(const Model& model, NodeId id) {
  while (model.graph[id].op == Op::Reshape || model.graph[id].op == Op::Cast) id = model.graph[id].inputs[0];
  // Inputs are added to the graph in order.
  const auto found = std::partition_point(model.inputs.begin(), model.inputs.end(),
                                          [&](const Input& input) { return input.node < id; });
  return found != model.inputs.end() && found->node == id ? std::optional(found - model.inputs.begin()) : std::nullopt;
}

}  // namespace shardwright
