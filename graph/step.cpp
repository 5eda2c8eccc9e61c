#include "graph/step.h"

#include <map>

#include "graph/autodiff.h"
#include "graph/ops/primitive.h"
#include "graph/optimizers/update.h"

namespace shardwright {
namespace {

/// Adds the updates of the dense parameters. They share the step's number and its learning rates.
class UpdateWriter {
 public:
  UpdateWriter(const Model& model, Step& step) : graph_(step.graph), in_loss_(step.graph) {
    for (const NodeId id : model.loss ? model.forward_nodes() : std::vector<NodeId>{}) in_loss_[id] = true;
    graph_.set_scope("step");
    steps_done_ = {&graph_, graph_.add(Op::StepCount, {})};
    for (const std::string& name : model.rates)
      step.rates.push_back((rates_[{.input = name}] = argument(graph_, {})).id);
    for (const Parameter& parameter : model.dense) {
      const Rate& rate = parameter.optimizer.learning_rate;
      if (rate.varies() && !rates_.contains(rate)) rates_[rate] = scheduled_rate(rate, steps_done_);
    }
  }

  DenseUpdate add(const Parameter& parameter, std::optional<NodeId> gradient, std::optional<NodeId> scale) {
    graph_.set_scope(parameter.name);
    std::vector<Expr> state = {{&graph_, parameter.node}};
    while (state.size() <= slots_of(parameter.optimizer).size()) state.push_back(argument(graph_, state[0].type()));
    if (!parameter.learns()) gradient = observed_change(parameter);
    if (!gradient) return {ids_of(state), ids_of(state), gradient};
    const Rate& rate = parameter.optimizer.learning_rate;
    const Expr now = rate.varies() ? rates_.at(rate) : scalar(graph_, rate.constant);
    Expr scaled{&graph_, *gradient};
    if (scale && parameter.learns()) scaled = scaled * Expr{&graph_, *scale};
    return {ids_of(state), ids_of(apply_optimizer(parameter.optimizer, state, scaled, steps_done_, now)), gradient};
  }

 private:
  /// What a running statistic loses in this step.
  std::optional<NodeId> observed_change(const Parameter& parameter) {
    const Expr before{&graph_, parameter.node};
    std::optional<Expr> change;
    for (const Observation& seen : parameter.observations) {
      if (!in_loss_[seen.user]) continue;
      const Expr own = (before - Expr{&graph_, seen.value}) * seen.momentum;
      change = change ? *change * (1 - seen.momentum) + own : own;
    }
    return change ? std::optional(change->id) : std::nullopt;
  }

  Graph& graph_;
  NodeMap<bool> in_loss_;
  Expr steps_done_;
  std::map<Rate, Expr> rates_;
};

/// As PyTorch's `clip_grad_norm_`.
NodeId clipping_scale(Graph& graph, const std::vector<std::optional<NodeId>>& gradients, double limit) {
  graph.set_scope("clip_norm");
  Expr squares = scalar(graph, 0);
  std::vector<Expr> sparse;
  for (const std::optional<NodeId>& id : gradients) {
    if (!id) continue;
    const Expr gradient{&graph, *id};
    if (gradient.type().sparse) {
      sparse.push_back(gradient);
    } else {
      squares = squares + reduce(Op::ReduceSum, gradient * gradient, first_integers(gradient.rank()));
    }
  }
  if (!sparse.empty()) squares = squares + make_node(Op::RowSquares, sparse);
  const Expr norm = sqrt(squares) + 1e-6;
  const Expr share = scalar(graph, limit) / norm;
  return minimum(share, filled(share, 1)).id;
}

}  // namespace

Step make_step(const Model& model) {
  Step step{.graph = model.graph, .rounds_activations = model.bfloat16_activations};
  UpdateWriter writer(model, step);

  std::vector<NodeId> leaves;
  for (const Parameter* parameter : model.parameters()) {
    if (parameter->learns()) leaves.push_back(parameter->node);
  }
  std::vector<Seed> seeds;
  if (model.loss) {
    seeds.push_back({*model.loss, scalar(step.graph, 1).id});
    step.training_results.push_back(*model.loss);
  }
  std::vector<Backward> backward;
  const std::vector<std::optional<NodeId>> of_leaves = differentiate(step.graph, seeds, leaves, &backward);
  std::vector<std::optional<NodeId>> gradients;
  auto next = of_leaves.begin();
  for (const Parameter* parameter : model.parameters())
    gradients.push_back(parameter->learns() ? *next++ : std::nullopt);

  step.table_gradients.assign(gradients.begin(), gradients.begin() + std::ssize(model.tables));
  for (const std::optional<NodeId>& gradient : step.table_gradients) {
    if (gradient) step.training_results.push_back(*gradient);
  }
  if (model.loss && model.clip_norm > 0)
    step.training_results.push_back(
        step.gradient_scale.emplace(clipping_scale(step.graph, gradients, model.clip_norm)));
  std::vector<Tie> updates;
  for (size_t i = 0; i < model.dense.size(); ++i) {
    const size_t first = step.graph.size();
    const DenseUpdate& update =
        step.dense.emplace_back(writer.add(model.dense[i], gradients[model.tables.size() + i], step.gradient_scale));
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

Cause cause_of(const Step& step, NodeId id) {
  const Tie& tie = step.ties[step.tie_of[id]];
  const std::string& scope = step.graph[id].scope;
  if (tie.kind == Tie::Kind::Update) return Cause::update_of(scope);
  if (tie.kind == Tie::Kind::Forward && id == tie.leader()) return {scope};
  for (const NodeId input : step.graph[tie.leader()].inputs) {
    if (step.cotangents[input] != id) continue;
    return Cause::gradient_of(step.graph[input].scope);
  }
  return Cause::gradient_of(scope);
}

Names tie_names(const Step& step) {
  std::map<std::string, int64_t> counts;
  Names names;
  for (const Tie& tie : step.ties) {
    const Node& leader = step.graph[tie.leader()];
    const std::string_view word = tie.kind == Tie::Kind::Sum ? "gradient_sum" : primitive(leader.op).name;
    const std::string stem = fmt::format("{}:{}{}", leader.scope, leader.part, word);
    names.push_back(tie.kind == Tie::Kind::Update ? leader.scope + ":update" : stem + std::to_string(counts[stem]++));
  }
  return names;
}

}  // namespace shardwright
