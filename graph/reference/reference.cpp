#include "graph/reference/reference.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/plain_lookup.h"
#include "graph/ops/primitive.h"
#include "graph/ops/scans.h"
#include "graph/optimizers/gradient_limit.h"
#include "graph/optimizers/update.h"

namespace shardwright {
namespace {

/// Rows that the optimizer's graph is evaluated on at once, which bounds its memory.
constexpr int64_t kElementsAtOnce = 1 << 14;

Evaluation bound(const Model& model, const Graph& graph, const ReferenceState& state, const ReferenceBatch& batch,
                 Mode mode) {
  // A prediction draws what the first step does.
  Evaluation evaluation(graph, {batch.samples, mode == Mode::Train ? batch.steps_done : 0, mode == Mode::Train,
                                model.matmuls == Precision::Bfloat16, model.bfloat16_activations});
  for (size_t i = 0; i < model.inputs.size(); ++i) evaluation.bind(model.inputs[i].node, {batch.inputs[i]});
  for (const Parameter* parameter : model.parameters()) evaluation.bind(parameter->node, {state.at(parameter->name)});
  for (const auto& [lookup, rows] : batch.rows) evaluation.bind_rows(graph[lookup], {rows});
  for (size_t i = 0; i < model.graph.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    if (graph[id].op != Op::LiveRows) continue;
    const auto [first, stop] = live_rows(model, graph[id].get<attributes::Scan>().table, batch.filled);
    evaluation.bind(id, {{static_cast<double>(first), static_cast<double>(stop)}});
  }
  return evaluation;
}

/// Sums the rows of equal ids. An optimizer that is not lazy gets every row of the table.
Array rows_to_update(const Parameter& table, const Array& gradient) {
  Array result{{}, table.optimizer.lazy ? gradient.ids : first_integers(table.rows())};
  sort_distinct(result.ids);
  const int64_t width = table.width();
  result.values.resize(result.ids.size() * width);
  for (int64_t i = 0; i < std::ssize(gradient.ids); ++i) {
    const int64_t row = std::lower_bound(result.ids.begin(), result.ids.end(), gradient.ids[i]) - result.ids.begin();
    for (int64_t column = 0; column < width; ++column)
      result.values[row * width + column] += gradient.values[i * width + column];
  }
  return result;
}

/// The largest term of the sums over the batch that `id` is made of, by way of other sums and of moves.
double largest_part(const Evaluation& evaluation, NodeId id) {
  const Node& node = evaluation.graph()[id];
  const auto has_batch = [&](NodeId input) { return evaluation.graph()[input].type.has_batch(); };
  const bool sums_samples = std::ranges::any_of(node.inputs, has_batch);
  if (!sums_samples && node.op != Op::Add && node.inputs.size() != 1) return 0;
  double part = sums_samples ? 1 : 0;
  for (const NodeId input : node.inputs) {
    part = sums_samples ? part * largest_magnitude(evaluation[input].values)
                        : std::max(part, largest_part(evaluation, input));
  }
  return part;
}

}  // namespace

ReferenceState initial_state(const Model& model) {
  ReferenceState state;
  for (const Parameter* parameter : model.parameters()) {
    for (const StateTensor& tensor : state_tensors(*parameter)) {
      const std::uint64_t hash = stable_hash(tensor.name);
      const int64_t width = tensor.shape.empty() ? 1 : tensor.shape.back();
      std::vector<double>& values = state[tensor.name];
      values.resize(product(tensor.shape), tensor.initializer.center);
      if (tensor.initializer.scale == 0) continue;
      for (int64_t i = 0; i < std::ssize(values); ++i)
        values[i] = initial_value(tensor.initializer, model.seed, hash, i / width, i % width);
    }
  }
  return state;
}

std::vector<Array> reference_outputs(const Model& model, const ReferenceState& state, const ReferenceBatch& batch,
                                     const std::vector<Array>& found, double rounding) {
  Evaluation evaluation = bound(model, model.graph, state, batch, Mode::Predict);
  evaluation.compute(model.output_nodes());
  std::vector<Array> outputs = collect(model.outputs, [&](const Output& output) { return evaluation[output.node]; });
  for (size_t i = 0; i < found.size(); ++i) {
    const std::optional<NodeId> ranking = ranking_behind(model, model.outputs[i].node);
    if (!ranking) continue;
    const PlainScan scan(evaluation, model.graph[*ranking]);
    const int64_t k = model.graph[*ranking].get<attributes::Scan>().rows;
    for (int64_t query = 0; query < std::ssize(found[i].values) / k; ++query) {
      const auto theirs = std::span(found[i].values).subspan(query * k, k);
      const auto own = std::span(outputs[i].values).subspan(query * k, k);
      if (!std::ranges::equal(own, theirs) && scan.are_as_good(query, theirs, rounding))
        std::ranges::copy(theirs, own.begin());
    }
  }
  return outputs;
}

ReferenceGradients reference_gradients(const Model& model, const Step& step, const ReferenceState& state,
                                       const ReferenceBatch& batch) {
  std::vector<std::optional<NodeId>> gradients = step.table_gradients;
  for (const DenseUpdate& update : step.dense) gradients.push_back(update.gradient);
  std::vector<NodeId> wanted = {*model.loss};
  for (const std::optional<NodeId>& gradient : gradients) {
    if (gradient) wanted.push_back(*gradient);
  }
  if (step.gradient_scale) wanted.push_back(*step.gradient_scale);
  Evaluation evaluation = bound(model, step.graph, state, batch, Mode::Train);
  evaluation.compute(wanted);
  const double scale = step.gradient_scale ? evaluation[*step.gradient_scale].values[0] : 1;

  ReferenceGradients result{.loss = evaluation[*model.loss].values[0]};
  const std::vector<const Parameter*> parameters = model.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    Array gradient = gradients[i] ? evaluation[*gradients[i]] : Array{};
    if (i < model.tables.size()) {
      gradient = rows_to_update(*parameters[i], gradient);
    } else if (gradients[i]) {
      gradient.ids = first_integers(parameters[i]->rows());
    }
    for (double& value : gradient.values) value *= parameters[i]->learns() ? scale : 1;
    if (parameters[i]->learns())
      result.largest_term = std::max(result.largest_term, largest_magnitude(gradient.values));
    result.largest_parts.push_back(
        i >= model.tables.size() && gradients[i] ? scale * largest_part(evaluation, *gradients[i]) : 0);
    result.rows.push_back(std::move(gradient));
  }
  for (const NodeId id : step.graph.needed_for(wanted)) {
    const Node& node = step.graph[id];
    if (node.op == Op::LogSumGradient)
      result.table_magnitude +=
          PlainScan(evaluation, step.graph[node.inputs[0]]).gradient_magnitude(evaluation[node.inputs[1]]);
    if (node.op != Op::LookupGradient) continue;
    const Node& lookup = step.graph[node.inputs[0]];
    result.table_magnitude += PlainLookup(evaluation, lookup).gradient_magnitude(evaluation[node.inputs[1]]);
    if (lookup.get<attributes::Lookup>().max_norm > 0)
      result.largest_term = std::max(result.largest_term, largest_magnitude(evaluation[node.inputs[1]].values));
  }
  for (const NodeId id : step.graph.needed_for({*model.loss})) {
    const Node& node = step.graph[id];
    if (node.op == Op::Lookup) result.out_of_range += PlainLookup(evaluation, node).out_of_range();
    if (const auto& kink = primitive(node.op).nearest_kink)
      result.nearest_kink = std::min(result.nearest_kink, kink(evaluation, node));
  }
  return result;
}

double gradient_excess(const Model& model, const ReferenceGradients& gradients, const std::vector<float>& rates) {
  double excess = 0;
  const std::vector<const Parameter*> parameters = model.parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Optimizer& optimizer = parameters[i]->optimizer;
    if (optimizer.is_frozen()) continue;
    const Rate& rate = optimizer.learning_rate;
    const double limit = gradient_limit(optimizer, rate.input.empty() ? 0 : rates[model.rate_number(rate)]);
    for (const double value :
         i < model.tables.size() ? std::vector{gradients.table_magnitude} : gradients.rows[i].values) {
      if (std::isnan(value)) return INFINITY;
      excess = std::max(excess, std::abs(value) / limit);
    }
  }
  return excess;
}

ReferenceState reference_update(const Parameter& parameter, const ReferenceState& state, const Array& gradient,
                                int64_t steps_done, double given_rate) {
  ReferenceState result;
  std::vector<std::vector<double>*> tensors;
  for (const StateTensor& tensor : state_tensors(parameter))
    tensors.push_back(&(result[tensor.name] = state.at(tensor.name)));
  const Rate& rate = parameter.optimizer.learning_rate;
  const int64_t width = parameter.width();
  const int64_t at_once = ceil_div(kElementsAtOnce, width);
  for (int64_t first = 0; first < std::ssize(gradient.ids); first += at_once) {
    const int64_t rows = std::min(at_once, std::ssize(gradient.ids) - first);
    const auto columns = [&](size_t tensor) { return std::ssize(*tensors[tensor]) / parameter.rows(); };
    const auto offset = [&](size_t tensor, int64_t i) {
      return gradient.ids[first + i / columns(tensor)] * columns(tensor) + i % columns(tensor);
    };

    Graph graph;
    const auto literal = [&](std::vector<double> values) {
      const TensorType type{DType::Float32, fixed_dims({rows, std::ssize(values) / rows})};
      return Expr{&graph, graph.add(Op::Literal, {}, attributes::Literal{type, std::move(values)})};
    };
    std::vector<Expr> before;
    for (size_t t = 0; t < tensors.size(); ++t) {
      std::vector<double> values(rows * columns(t));
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = (*tensors[t])[offset(t, i)];
      before.push_back(literal(std::move(values)));
    }
    const Expr block =
        literal({gradient.values.begin() + first * width, gradient.values.begin() + (first + rows) * width});
    const Expr step = scalar(graph, static_cast<double>(steps_done), DType::Int32);
    const Expr now = rate.input.empty() ? scheduled_rate(rate, step) : scalar(graph, given_rate);
    const std::vector<NodeId> after = ids_of(apply_optimizer(parameter.optimizer, before, block, step, now));

    Evaluation evaluation(graph);
    evaluation.compute(after);
    for (size_t t = 0; t < tensors.size(); ++t) {
      for (int64_t i = 0; i < rows * columns(t); ++i) (*tensors[t])[offset(t, i)] = evaluation[after[t]].values[i];
    }
  }
  return result;
}

}  // namespace shardwright
