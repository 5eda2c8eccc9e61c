#include "graph/step.h"

#include "graph/autodiff.h"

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
  const std::vector<std::optional<NodeId>> gradients = differentiate(step.graph, seeds, leaves);

  step.table_gradients.assign(gradients.begin(), gradients.begin() + std::ssize(model.tables));
  for (const std::optional<NodeId>& gradient : step.table_gradients) {
    if (gradient) step.training_results.push_back(*gradient);
  }
  for (size_t i = 0; i < model.dense.size(); ++i) {
    const DenseUpdate& update =
        step.dense.emplace_back(add_update(step, model.dense[i], gradients[model.tables.size() + i]));
    if (model.loss) step.training_results.insert(step.training_results.end(), update.after.begin(), update.after.end());
  }
  return step;
}

}  // namespace shardwright
