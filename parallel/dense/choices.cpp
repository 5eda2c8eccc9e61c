#include "parallel/dense/choices.h"

#include <algorithm>
#include <map>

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
  const Factors factors = factors_of(graph, node);
  for (size_t i = 0; i < node.inputs.size() && node.op != Op::Broadcast; ++i) {
    if (const auto factor = first_batch_factor(graph[node.inputs[i]].type, factors.operands[i])) return factor;
  }
  return first_batch_factor(node.type, factors.result);
}

}  // namespace

Choices<int64_t> axis_roles(const Graph& graph, const Tie& tie) {
  const Node& node = graph[tie.leader()];
  const Factors factors = factors_of(graph, node);
  Choices<int64_t> roles = {{"repeat", Strategy::kRepeats}};
  const auto add = [&](std::string_view verb, const Sizes& labels) {
    for (size_t dim = 0; dim < labels.size(); ++dim) {
      const auto is_known = [&](const auto& role) { return role.second == labels[dim]; };
      if (labels[dim] != Factors::kWhole && std::none_of(roles.begin(), roles.end(), is_known))
        roles.emplace_back(fmt::format("{} {}", verb, dim), labels[dim]);
    }
  };
  add("split", factors.result);
  if (!factors.operands.empty()) add("sum", factors.operands[0]);
  if (tie.kind != Tie::Kind::Update && can_keep_pending(node)) roles.emplace_back("pending", Strategy::kKeepsPending);
  return roles;
}

bool divides(const Graph& graph, const Tie& tie, const Strategy& leader, const Mesh& mesh) {
  return std::all_of(tie.members.begin(), tie.members.end(), [&](const Tie::Member& member) {
    const Node& node = graph[member.node];
    return divides(graph, node, shard_node(graph, node, follow(graph, tie, member, leader), mesh), mesh);
  });
}

std::vector<bool> fixed_ties(const Model& model, const Step& step) {
  std::vector<bool> fixed;
  for (const Tie& tie : step.ties) {
    const Node& node = step.graph[tie.leader()];
    fixed.push_back(node.op == Op::Table || is_table_op(node.op) || node.type.sparse);
  }
  for (const Input& input : model.inputs) fixed[step.tie_of[input.node]] = true;
  return fixed;
}

Strategy strategy_at_owners(const Graph& graph, const FirstLayer& layer, const Mesh& mesh) {
  return {Sizes(mesh.axes.size(), factors_of(graph, graph[layer.product]).operands[0][1]), true};
}

std::optional<int64_t> table_against_owners(const Model& model, const FirstLayer& layer,
                                            const std::vector<Placement>& tables) {
  for (const FirstLayer::Part& part : layer.lookups) {
    const int64_t t = model.graph[part.node].get<attributes::Lookup>().table;
    if (!can_stay_split(model.tables[t], tables[t])) return t;
  }
  return std::nullopt;
}

Strategy follow(const Graph& graph, const Tie& tie, const Tie::Member& member, const Strategy& leader) {
  if (member.node == tie.leader()) return leader;
  Strategy strategy{.axes = leader.axes, .at_owners = leader.at_owners && graph[member.node].op == Op::Einsum};
  for (int64_t& choice : strategy.axes) {
    if (choice >= 0) {
      choice = member.factors[choice] == Factors::kWhole ? Strategy::kRepeats : member.factors[choice];
    } else if (tie.kind != Tie::Kind::Sum) {
      choice = Strategy::kRepeats;
    }
  }
  // Only the product stays at the owners. The terms of its cotangent are added up by sample.
  if (leader.at_owners && !strategy.at_owners) strategy.axes.assign(strategy.axes.size(), 0);
  return strategy;
}

void decide(const Graph& graph, const Tie& tie, const Strategy& leader, NodeMap<Strategy>& strategies) {
  for (const Tie::Member& member : tie.members) strategies[member.node] = follow(graph, tie, member, leader);
}

NodeMap<Strategy> split_batch(const Step& step, const Mesh& mesh) {
  const Graph& graph = step.graph;
  NodeMap<Strategy> strategies(graph);
  const auto is_pending = [&](NodeId id) {
    return strategies[id].axes.empty() || !shard_node(graph, graph[id], strategies[id], mesh).result.pending.empty();
  };
  for (const Tie& tie : step.ties) {
    const Node& node = graph[tie.leader()];
    const bool passes_sums = tie.kind != Tie::Kind::Update && can_keep_pending(node) &&
                             std::all_of(node.inputs.begin(), node.inputs.end(), is_pending);
    const int64_t choice =
        passes_sums ? Strategy::kKeepsPending : batch_factor(graph, node).value_or(Strategy::kRepeats);
    decide(graph, tie, {Sizes(mesh.axes.size(), choice)}, strategies);
  }
  return strategies;
}

Plan data_parallel_plan(const Step& step, const Cluster& cluster) {
  const Mesh mesh{{{"data", cluster.devices()}}};
  return {cluster, mesh, {}, split_batch(step, mesh)};
}

NodeMap<Strategy> prediction_strategies(const Model& model, const Step& step, const Plan& plan) {
  if (!model.loss) return plan.dense;
  const auto is_whole = [&](const Parameter& parameter) {
    const Sizes& axes = plan.dense[parameter.node].axes;
    return std::count(axes.begin(), axes.end(), Strategy::kRepeats) == std::ssize(axes);
  };
  if (std::all_of(model.dense.begin(), model.dense.end(), is_whole)) return split_batch(step, plan.mesh);
  // The outputs may need the lookups that training leaves at their owners.
  NodeMap<Strategy> strategies = plan.dense;
  for (const NodeId id : step.nodes) {
    if (strategies[id].at_owners) strategies[id] = {Sizes(plan.mesh.axes.size(), 0)};
  }
  return strategies;
}

NodeMap<Strategy> carry_over(const Step& former, const NodeMap<Strategy>& strategies, const Model& model,
                             const Step& step, const Plan& plan) {
  std::map<std::string, const Strategy*> known;
  const Names former_names = tie_names(former);
  for (size_t t = 0; t < former.ties.size(); ++t) known[former_names[t]] = &strategies[former.ties[t].leader()];
  std::optional<FirstLayer> layer = find_first_layer(step);
  if (layer && table_against_owners(model, *layer, plan.tables)) layer.reset();

  NodeMap<Strategy> carried = split_batch(step, plan.mesh);
  const Names names = tie_names(step);
  for (size_t t = 0; t < step.ties.size(); ++t) {
    const Tie& tie = step.ties[t];
    const auto found = known.find(names[t]);
    if (found == known.end() || (found->second->at_owners && !(layer && layer->product == tie.leader()))) continue;
    decide(step.graph, tie, *found->second, carried);
  }
  return carried;
}

}  // namespace shardwright
