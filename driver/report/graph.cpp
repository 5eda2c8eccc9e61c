// The forward graph, folded into the nodes of the model file.

#include <map>
#include <set>

#include "codegen/decisions.h"
#include "driver/report/sections.h"
#include "graph/ops/primitive.h"
#include "parallel/dense/reshard.h"
#include "support/json.h"

namespace shardwright {
namespace {

/// Of one node, such as a very deep `mlp`.
constexpr size_t kMostPrimitives = 200;

std::string word_of(ReshardStep::Kind kind) {
  using enum ReshardStep::Kind;
  return word_for({{"all_reduce", AllReduce},
                   {"reduce_scatter", ReduceScatter},
                   {"all_gather", AllGather},
                   {"all_to_all", AllToAll},
                   {"slice", Slice},
                   {"keep_one", KeepOne}},
                  kind);
}

class GraphWriter {
 public:
  explicit GraphWriter(const Compilation& compilation)
      : model_(compilation.model), graph_(compilation.step.graph), plan_(compilation.plan()) {
    for (const Parameter& parameter : model_.dense) parameter_[parameter.node] = &parameter;
  }

  Json write() && {
    for (const NodeId id : model_.forward_nodes()) {
      shardings_[id] = shard_node(graph_, graph_[id], plan_.dense[id], plan_.mesh);
      if (graph_[id].op != Op::Table && parameter_[id] == nullptr) add(id);
    }
    for (const Output& named : model_.named) {
      const auto found = numbers_.find(graph_[named.node].scope);
      const bool is_first_result =
          found != numbers_.end() && (named.name == found->first || named.name == found->first + ":0");
      if (is_first_result && owner_[named.node]) scopes_[found->second].result = named.node;
    }
    Json list = Json::array();
    for (const Scope& scope : scopes_) list.push_back(scope_json(scope));
    return list;
  }

 private:
  struct Scope {
    std::vector<NodeId> members;
    NodeId result;
  };

  void add(NodeId id) {
    const auto [found, is_new] = numbers_.try_emplace(graph_[id].scope, scopes_.size());
    if (is_new) scopes_.emplace_back();
    owner_[id] = found->second;
    scopes_[found->second].members.push_back(id);
    scopes_[found->second].result = id;
  }

  Json tensor_json(NodeId id) const {
    Json shape = Json::array();
    for (const Dim& dim : graph_[id].type.dims) shape.push_back(dim.per_sample == 1 ? Json("batch") : Json(dim.size));
    Json tensor = {{"shape", shape}, {"sharding", sharding_json(shardings_[id].result, plan_.mesh)}};
    if (!shardings_[id].result.pending.empty()) tensor["pending"] = plan_.mesh.names(shardings_[id].result.pending);
    if (plan_.dense[id].at_owners) tensor["at_owners"] = true;
    return tensor;
  }

  void add_moves(NodeId id, const Sharding& from, const Sharding& to, Json& entry) {
    if (from == to) return;
    for (const ReshardStep& step : resharder_.path(graph_[id].type, from, to).steps) {
      const Json move = {{"op", word_of(step.kind)}, {"axes", plan_.mesh.names(step.axes)}};
      Json& moves = entry["reshards"];
      if (std::find(moves.begin(), moves.end(), move) == moves.end()) moves.push_back(move);
    }
  }

  Json scope_json(const Scope& scope) {
    const Node& result = graph_[scope.result];
    const auto op = model_.ops.find(result.scope);
    const bool is_input = graph_[scope.members[0]].op == Op::Argument;
    Json entry = {{"name", result.scope}, {"op", op != model_.ops.end() ? op->second : (is_input ? "input" : "sum")}};
    entry.update(tensor_json(scope.result));

    std::map<size_t, Json> edges;
    std::set<NodeId> parameters;
    Json inside = Json::array();
    for (const NodeId id : scope.members) {
      const Node& node = graph_[id];
      Json step = {{"op", primitive(node.op).name}};
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const NodeId input = node.inputs[i];
        if (graph_[input].op == Op::Table) continue;
        if (parameter_[input] != nullptr && parameters.insert(input).second)
          entry["parameters"].push_back(parameter_[input]->name);
        const bool crosses = owner_[input] && owner_[input] != owner_[id];
        Json& mover = crosses ? edges.try_emplace(*owner_[input], Json{{"from", *owner_[input]}}).first->second : step;
        add_moves(input, shardings_[input].result, shardings_[id].operands[i], mover);
      }
      add_moves(id, shardings_[id].made, shardings_[id].result, step);
      if (node.op == Op::Lookup) entry["table"] = node.get<attributes::Lookup>().table;
      if (node.op == Op::LiveRows) entry["table"] = node.get<attributes::Scan>().table;
      step.update(tensor_json(id));
      if (inside.size() < kMostPrimitives && node.op != Op::Constant) inside.push_back(std::move(step));
    }
    for (auto& [from, edge] : edges) entry["inputs"].push_back(std::move(edge));
    if (inside.size() > 1 || (inside.size() == 1 && inside[0].contains("reshards")))
      entry["inside"] = std::move(inside);
    return entry;
  }

  const Model& model_;
  const Graph& graph_;
  const Plan& plan_;
  Resharder resharder_{plan_.mesh, plan_.cluster};
  NodeMap<NodeSharding> shardings_{graph_};
  NodeMap<std::optional<size_t>> owner_{graph_};
  NodeMap<const Parameter*> parameter_{graph_};
  std::map<std::string, size_t> numbers_;
  std::vector<Scope> scopes_;
};

}  // namespace

void add_graph(const Compilation& compilation, Json& report) { report["graph"] = GraphWriter(compilation).write(); }

}  // namespace shardwright
