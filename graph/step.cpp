#include "graph/step.h"

#include <map>

#include "graph/autodiff.h"
#include "graph/ops/primitive.h"

namespace shardwright {
namespace {

DenseUpdate add_update(Step& step, const Parameter& parameter, std::optional<NodeId> gradient) {
  Graph& graph = step.graph;
  graph.set_scope(parameter.name);
  std::vector<Expr> state = {{&graph, parameter.node}};
  while (state.size() <= slots_of(parameter.optimizer).size()) state.push_back(argument(graph, state[0].type()));
  if (!gradient) return {ids_of(state), ids_of(state), gradient};

  UpdateOperands operands{state, {&graph, *gradient}, {&graph, *gradient}, {&graph, step.steps_done}, {}};
  for (const double value : hyperparameters(parameter.optimizer))
    operands.hyperparameters.push_back(scalar(graph, value));
  return {ids_of(state), ids_of(apply_optimizer(parameter.optimizer.kind, UpdatePart::Whole, operands)), gradient};
}

}  // namespace

Step make_step(const Model& model) {
  Step step{.graph = model.graph};
  step.graph.set_scope("step");
  step.steps_done = argument(step.graph, {}).id;

  std::vector<NodeId> leaves;
  for (const Parameter* parameter : model.parameters()) leaves.push_back(parameter->node);
  std::vector<Seed> seeds;
  if (model.loss) {
    seeds.push_back({*model.loss, scalar(step.graph, 1).id});
    step.training_results.push_back(*model.loss);
  }
  std::vector<Backward> backward;
  const std::vector<std::optional<NodeId>> gradients = differentiate(step.graph, seeds, leaves, &backward);

  step.table_gradients.assign(gradients.begin(), gradients.begin() + std::ssize(model.tables));
  for (const std::optional<NodeId>& gradient : step.table_gradients) {
    if (gradient) step.training_results.push_back(*gradient);
  }
  std::vector<Tie> updates;
  for (size_t i = 0; i < model.dense.size(); ++i) {
    const size_t first = step.graph.size();
    const DenseUpdate& update =
        step.dense.emplace_back(add_update(step, model.dense[i], gradients[model.tables.size() + i]));
    if (model.loss) step.training_results.insert(step.training_results.end(), update.after.begin(), update.after.end());
    if (update.gradient) updates.push_back(tie_update(step.graph, update.after[0], first));
  }
  step.results = model.loss ? std::vector{*model.loss} : model.output_nodes();
  step.nodes = step.graph.needed_for(model.loss ? step.training_results : step.results);

  step.ties = tie_nodes(step.graph, backward, std::move(updates));
  step.tie_of = NodeMap<size_t>(step.graph);
  for (size_t t = 0; t < step.ties.size(); ++t) {
    for (const Tie::Member& member : step.ties[t].members) step.tie_of[member.node] = t;
  }
  step.cotangents = NodeMap<std::optional<NodeId>>(step.graph);
  for (const Backward& added : backward) step.cotangents[added.forward] = added.cotangent;
  return step;
}

std::string tensor_name(const Step& step, NodeId id) {
  const Tie& tie = step.ties[step.tie_of[id]];
  const std::string& scope = step.graph[id].scope;
  if (tie.kind == Tie::Kind::Update) return "the update of " + scope;
  if (tie.kind == Tie::Kind::Forward && id == tie.leader()) return scope;
  for (const NodeId input : step.graph[tie.leader()].inputs) {
    if (step.cotangents[input] != id) continue;
    return "the gradient of " + step.graph[input].scope;
  }
  return "the gradient of " + scope;
}

Names tie_names(const Step& step) {
  std::map<std::string, int64_t> counts;
  Names names;
  for (const Tie& tie : step.ties) {
    const Node& leader = step.graph[tie.leader()];
    const std::string_view word = tie.kind == Tie::Kind::Sum ? "gradient_sum" : primitive(leader.op).name;
    const std::string stem = fmt::format("{}:{}", leader.scope, word);
    names.push_back(tie.kind == Tie::Kind::Update ? leader.scope + ":update" : stem + std::to_string(counts[stem]++));
  }
  return names;
}

}  // namespace shardwright
