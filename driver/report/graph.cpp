// The forward graph, folded into the nodes of the model file.

#include <map>
#include <set>

#include "codegen/decisions.h"
#include "driver/report/sections.h"
#include "graph/ops/primitive.h"
#include "parallel/dense/recomputation.h"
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

NodeMap<Phase> phases_of(const Compilation& compilation) {
  const Plan& plan = compilation.plan();
  const MicroBatches parts(ceil_div(compilation.model.batch, compilation.devices()), plan.savings.micro_batches);
  return find_phases(compilation.model, compilation.step, compilation.step.nodes, plan.dense, parts);
}

class GraphWriter {
 public:
  explicit GraphWriter(const Compilation& compilation)
      : model_(compilation.model),
        graph_(compilation.step.graph),
        plan_(compilation.plan()),
        phases_(phases_of(compilation)),
        recomputed_(recomputed_nodes(compilation)) {
    for (const Parameter& parameter : model_.dense) parameter_[parameter.node] = &parameter;
  }

  Json write() && {
    // What follows the model's own nodes adds up the losses. Each sum bears a loss's name, but is no part of that loss.
    NodeId last{};
    for (const Output& named : model_.named) last = std::max(last, named.node);
    for (const NodeId id : model_.forward_nodes()) {
      if (id > last && graph_[id].op != Op::Argument) break;
      shardings_[id] = shard_node(graph_, graph_[id], plan_.dense[id], plan_.mesh);
      if (graph_[id].op != Op::Table && parameter_[id] == nullptr) add(id);
    }
    for (const Output& named : model_.named) {
      const auto found = numbers_.find(graph_[named.node].scope);
      const bool is_first_result =
          found != numbers_.end() && (named.name == found->first || named.name == found->first + ":0");
      if (is_first_result && owner_[named.node]) scopes_[found->second].result = named.node;
      if (owner_[named.node] && !is_own_result(named)) scopes_[*owner_[named.node]].passed_on_by.push_back(named.name);
    }
    Json list = Json::array();
    for (const Scope& scope : scopes_) list.push_back(scope_json(scope));
    return list;
  }

 private:
  struct Scope {
    std::vector<NodeId> members;
    NodeId result;
    Names passed_on_by;
  };

  /// A node that has nothing to do, such as a dropout in a prediction, hands on a result of another.
  bool is_own_result(const Output& named) const {
    const std::string& scope = graph_[named.node].scope;
    return named.name == scope || (!model_.ops.contains(named.name) && named.name.starts_with(scope + ":"));
  }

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
    Json entry = {{"name", result.scope}, {"op", op != model_.ops.end() ? op->second : "input"}};
    entry.update(tensor_json(scope.result));
    if (!scope.passed_on_by.empty()) entry["passed_on_by"] = scope.passed_on_by;
    if (std::ranges::binary_search(recomputed_, result.scope)) entry["recomputed"] = true;
    if (std::ranges::any_of(scope.members, [&](NodeId id) { return is_in_loop(phases_[id]); }))
      entry["micro_batched"] = true;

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
  NodeMap<Phase> phases_;
  Names recomputed_;
  Resharder resharder_{plan_.mesh, plan_.cluster};
  NodeMap<NodeSharding> shardings_{graph_};
  NodeMap<std::optional<size_t>> owner_{graph_};
  NodeMap<const Parameter*> parameter_{graph_};
  std::map<std::string, size_t> numbers_;
  std::vector<Scope> scopes_;
};

}  // namespace

Names recomputed_nodes(const Compilation& compilation) {
  const Plan& plan = compilation.plan();
  if (plan.savings.recompute.empty()) return {};
  const Step& step = compilation.step;
  Names names;
  for (const Recomputation& each :
       find_recomputations(compilation.model, step, step.nodes, plan.dense, plan.savings, phases_of(compilation))) {
    for (const NodeId id : each.nodes) names.push_back(step.graph[id].scope);
  }
  sort_distinct(names);
  return names;
}

void add_graph(const Compilation& compilation, Json& report) { report["graph"] = GraphWriter(compilation).write(); }

}  // namespace shardwright
