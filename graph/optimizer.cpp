#include "graph/optimizer.h"

#include <algorithm>
#include <cmath>

namespace shardwright {
namespace {

/// Positions among the hyperparameters. Each kind uses a prefix.
enum Hyperparameter { Rate, Epsilon, EpsilonInside, Beta1, OneMinusBeta1, LogBeta1, Beta2, OneMinusBeta2, LogBeta2 };

/// The logarithm of a β whose powers all vanish, which turns bias correction off.
constexpr double kLogOfZero = -100;

/// 0 / 0 is 0.
Expr ratio(Expr numerator, Expr denominator) {
  const Expr quotient = numerator / denominator;
  const Expr undefined = broadcast_to(binary(Op::Equal, denominator, filled(denominator, 0)), quotient.dims());
  return make_node(Op::Select, {undefined, filled(quotient, 0), quotient});
}

std::vector<Expr> adagrad(const UpdateOperands& in, Expr square) {
  const std::vector<Expr>& h = in.hyperparameters;
  const Expr total = in.state[1] + square;
  return {in.state[0] - h[Rate] * ratio(in.gradient, sqrt(total) + h[Epsilon]), total};
}

std::vector<Expr> adam(const UpdateOperands& in, UpdatePart part) {
  const std::vector<Expr>& h = in.hyperparameters;
  const auto includes = [&](UpdatePart other) { return part == UpdatePart::Whole || part == other; };
  Expr weight = in.state[0];
  Expr m = in.state[1];
  Expr v = in.state[2];
  if (includes(UpdatePart::Decay)) {
    m = h[Beta1] * m;
    v = h[Beta2] * v;
  }
  if (includes(UpdatePart::Accumulate)) {
    m = m + h[OneMinusBeta1] * in.gradient;
    v = v + h[OneMinusBeta2] * in.gradient * in.gradient;
  }
  if (includes(UpdatePart::Move)) {
    // 1 - βᵗ as -expm1(t log β), which float32 holds precisely where β is near 1.
    const Expr t = in.steps_done + filled(in.steps_done, 1);
    const Expr correction = sqrt(-make_node(Op::Expm1, {t * h[LogBeta2]})) / -make_node(Op::Expm1, {t * h[LogBeta1]});
    weight = weight - h[Rate] * correction * ratio(m, sqrt(v + h[EpsilonInside]) + h[Epsilon]);
  }
  return {weight, m, v};
}

double read_beta(const Field& field) {
  const double beta = field.number(0, 1);
  if (beta == 1) field.refuse("it must be below 1");
  return beta;
}

}  // namespace

const Choices<OptimizerKind>& optimizer_kinds() {
  static const Choices<OptimizerKind> kKinds = {{"sgd", OptimizerKind::Sgd},
                                                {"adagrad", OptimizerKind::Adagrad},
                                                {"rowwise_adagrad", OptimizerKind::RowwiseAdagrad},
                                                {"adam", OptimizerKind::Adam}};
  return kKinds;
}

Names optimizer_keys(OptimizerKind kind) {
  if (kind == OptimizerKind::Sgd) return {"type", "learning_rate", "lazy"};
  if (kind != OptimizerKind::Adam) return {"type", "learning_rate", "initial_accumulator", "epsilon", "lazy"};
  return {"type", "learning_rate", "beta1", "beta2", "epsilon", "lazy", "bias_correction", "sum_inside_sqrt"};
}

Optimizer read_optimizer(const Field& field) {
  Optimizer optimizer{.kind = field.required("type").choice(optimizer_kinds())};
  field.allow_keys(optimizer_keys(optimizer.kind));
  optimizer.learning_rate = field.required("learning_rate").number(0);
  // Only Adam moves a row whose gradient is zero, so to the others `lazy` makes no difference.
  if (const auto lazy = field.optional("lazy")) lazy->boolean();
  if (optimizer.kind == OptimizerKind::Adam) {
    optimizer.beta1 = read_beta(field.or_default("beta1", 0.9));
    optimizer.beta2 = read_beta(field.or_default("beta2", 0.999));
    optimizer.epsilon = field.or_default("epsilon", 1e-8).number(0);
    optimizer.lazy = field.or_default("lazy", true).boolean();
    optimizer.bias_correction = field.or_default("bias_correction", true).boolean();
    optimizer.sum_inside_sqrt = field.or_default("sum_inside_sqrt", false).boolean();
  } else if (optimizer.kind != OptimizerKind::Sgd) {
    const bool rowwise = optimizer.kind == OptimizerKind::RowwiseAdagrad;
    optimizer.initial_accumulator = field.or_default("initial_accumulator", rowwise ? 0.0 : 0.1).number(0);
    optimizer.epsilon = field.or_default("epsilon", rowwise ? 1e-8 : 0.0).number(0);
  }
  return optimizer;
}

std::vector<Slot> slots_of(const Optimizer& optimizer) {
  if (optimizer.kind == OptimizerKind::Sgd) return {};
  if (optimizer.kind == OptimizerKind::Adam) return {{"m", 0, false}, {"v", 0, false}};
  return {{"a", optimizer.initial_accumulator, has_row_state(optimizer)}};
}

bool has_row_state(const Optimizer& optimizer) { return optimizer.kind == OptimizerKind::RowwiseAdagrad; }

std::vector<double> hyperparameters(const Optimizer& optimizer) {
  if (optimizer.kind == OptimizerKind::Sgd) return {optimizer.learning_rate};
  if (optimizer.kind != OptimizerKind::Adam) return {optimizer.learning_rate, optimizer.epsilon};
  std::vector<double> values = {optimizer.learning_rate, optimizer.sum_inside_sqrt ? 0 : optimizer.epsilon,
                                optimizer.sum_inside_sqrt ? optimizer.epsilon * optimizer.epsilon : 0};
  for (const double beta : {optimizer.beta1, optimizer.beta2}) {
    values.insert(values.end(),
                  {beta, 1 - beta, optimizer.bias_correction ? std::max(std::log(beta), kLogOfZero) : kLogOfZero});
  }
  return values;
}

std::vector<Expr> apply_optimizer(OptimizerKind kind, UpdatePart part, const UpdateOperands& operands) {
  switch (kind) {
    case OptimizerKind::Sgd:
      return {operands.state[0] - operands.hyperparameters[Rate] * operands.gradient};
    case OptimizerKind::Adagrad:
      return adagrad(operands, operands.gradient * operands.gradient);
    case OptimizerKind::RowwiseAdagrad: {
      const Expr mean = reduce_mean(operands.row_gradient * operands.row_gradient, {1});
      return adagrad(operands, reshape(mean, operands.state[1].dims()));
    }
    case OptimizerKind::Adam:
      break;
  }
  return adam(operands, part);
}

UpdateGraph make_update_graph(const Optimizer& optimizer, UpdatePart part, const UpdateShape& shape) {
  UpdateGraph update;
  const auto add = [&](const Sizes& sizes) { return argument(update.graph, {DType::Float32, fixed_dims(sizes)}); };
  UpdateOperands operands{.state = {add({shape.rows, shape.width})},
                          .gradient = add({shape.rows, shape.width}),
                          .row_gradient = add({shape.rows, shape.row_width}),
                          .steps_done = add({})};
  for (const Slot& slot : slots_of(optimizer))
    operands.state.push_back(add({shape.rows, slot.per_row ? 1 : shape.width}));
  operands.hyperparameters.resize(hyperparameters(optimizer).size());
  for (Expr& value : operands.hyperparameters)
    value = add(shape.hyperparameters_per_row ? Sizes{shape.rows, 1} : Sizes{});

  update.state = ids_of(operands.state);
  update.gradient = operands.gradient.id;
  update.row_gradient = operands.row_gradient.id;
  update.steps_done = operands.steps_done.id;
  update.hyperparameters = ids_of(operands.hyperparameters);
  update.results = ids_of(apply_optimizer(optimizer.kind, part, operands));
  return update;
}

}  // namespace shardwright
