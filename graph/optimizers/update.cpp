#include "graph/optimizers/update.h"

#include <algorithm>

namespace shardwright {
namespace {

using Settings = std::map<Setting, Expr>;
using State = std::vector<Expr>;

/// The logarithm of a β whose powers all vanish, which turns bias correction off.
constexpr double kLogOfZero = -100;

Expr clamp(Expr x, const Settings& h, Setting least, Setting most) {
  if (h.contains(least)) x = maximum(x, h.at(least));
  return h.contains(most) ? minimum(x, h.at(most)) : x;
}

/// The number of this update, from 1, since Adam's slots were new.
Expr adam_step(const Settings& h, Expr steps_done) {
  Expr t = cast(steps_done, DType::Float32);
  if (h.contains(Setting::FirstStep)) {
    const Expr zero = filled(t, 0);
    t = maximum(t - h.at(Setting::FirstStep), zero);
  }
  return t + 1;
}

/// 1 - βᵗ as -expm1(t log β), which float32 holds precisely where β is near 1.
Expr gathered_share(Expr t, Expr log_beta) { return -unary(Op::Expm1, t * log_beta); }

State sgd_momentum(const State& state, Expr g, const Settings& h) {
  const Expr m = h.at(Setting::Beta1) * state[1] + g;
  const Expr of_step = h.at(Setting::OfStep) * g;
  return {state[0] - h.at(Setting::Rate) * (h.at(Setting::OfMomentum) * m + of_step), m};
}

State adagrad(const State& state, Expr g, Expr square, const Settings& h, Expr steps_done) {
  const Expr total = state[1] + square;
  Expr rate = h.at(Setting::Rate);
  if (h.contains(Setting::RateDecay)) rate = rate / (cast(steps_done, DType::Float32) * h.at(Setting::RateDecay) + 1);
  return {state[0] - rate * ratio(g, sqrt(total) + h.at(Setting::Epsilon)), total};
}

State adagrad_momentum(const State& state, Expr g, const Settings& h) {
  const Expr added = h.at(Setting::Gain2) * g * g;
  const Expr total = h.at(Setting::Beta2) * state[1] + added;
  const Expr step = ratio(g, pow(total + h.at(Setting::Epsilon), h.at(Setting::Power)));
  const Expr m = h.at(Setting::Beta1) * state[2] + step;
  const Expr of_step = h.at(Setting::OfStep) * step;
  return {state[0] - h.at(Setting::Rate) * (h.at(Setting::OfMomentum) * m + of_step), total, m};
}

State adam(const State& state, Expr g, const Settings& h, Expr steps_done, UpdatePart part) {
  const auto includes = [&](UpdatePart other) { return part == UpdatePart::Whole || part == other; };
  Expr weight = state[0];
  Expr m = state[1];
  Expr v = state[2];
  if (includes(UpdatePart::Decay)) {
    m = h.at(Setting::Beta1) * m;
    v = h.at(Setting::Beta2) * v;
  }
  if (includes(UpdatePart::Accumulate)) {
    m = m + h.at(Setting::Gain1) * g;
    v = v + h.at(Setting::Gain2) * g * g;
  }
  if (includes(UpdatePart::Move)) {
    Expr rate = h.at(Setting::Rate);
    if (h.contains(Setting::DecoupledDecay)) weight = weight - rate * h.at(Setting::DecoupledDecay) * weight;
    if (h.contains(Setting::LogBeta1)) rate = rate * bias_correction(h, steps_done);
    Expr epsilon = h.at(Setting::Epsilon);
    // The rate has the correction of v, so an epsilon that is to escape it is multiplied by it too.
    if (h.contains(Setting::EpsilonAfterCorrection)) {
      const Expr of_squares = sqrt(gathered_share(adam_step(h, steps_done), h.at(Setting::LogBeta2)));
      epsilon = epsilon + h.at(Setting::EpsilonAfterCorrection) * of_squares;
    }
    const Expr denominator = sqrt(v + h.at(Setting::EpsilonInside)) + epsilon;
    weight = weight - rate * ratio(m, denominator);
  }
  return {weight, m, v};
}

/// (1 + x)^power - 1, by the first terms of its series, for x below 1/32.
Expr small_growth(Expr x, Expr power) {
  Expr sum = (power - 3) * x * 0.25;
  for (const int term : {3, 2, 1}) {
    const Expr later_terms = sum + 1;
    sum = (power - (term - 1)) * x * (1.0 / term) * later_terms;
  }
  return sum;
}

State ftrl(const State& state, Expr g, const Settings& h, bool plain_ops) {
  const Expr rate = h.at(Setting::Rate);
  const Expr power = h.at(Setting::Power);
  const Expr square = g * g;
  const Expr total = state[1] + square;
  const Expr before = pow(state[1], power);
  const Expr after = pow(total, power);
  // Where little is added, after - before would lose its digits.
  const Expr added = square / state[1];
  const Expr slight =
      before * (plain_ops ? small_growth(added, power) : unary(Op::Expm1, power * unary(Op::Log1p, added)));
  const Expr is_slight = state[1] > (plain_ops ? square * 32 : square);
  const Expr z = state[2] + (g - select(is_slight, slight, after - before) * state[0] / rate);
  const Expr excess = minimum(maximum(z, -h.at(Setting::L1)), h.at(Setting::L1)) - z;
  const Expr weight = ratio(excess, (after + h.at(Setting::Beta)) / rate + h.at(Setting::TwiceL2));
  // From an accumulator of 0, z takes the weight in with the first gradient. Until then it would wipe it.
  return {select(equal(after, filled(after, 0)), state[0], weight), total, z};
}

State apply_rule(OptimizerKind kind, UpdatePart part, const UpdateOperands& in, Expr g) {
  switch (kind) {
    case OptimizerKind::Sgd:
      return {in.state[0] - in.settings.at(Setting::Rate) * g};
    case OptimizerKind::SgdMomentum:
      return sgd_momentum(in.state, g, in.settings);
    case OptimizerKind::Adagrad:
      return adagrad(in.state, g, g * g, in.settings, in.steps_done);
    case OptimizerKind::RowwiseAdagrad: {
      const Expr row =
          in.row_gradient ? clamp(*in.row_gradient, in.settings, Setting::LeastGradient, Setting::MostGradient) : g;
      return adagrad(in.state, g, reshape(reduce_mean(row * row, {1}), in.state[1].dims()), in.settings, in.steps_done);
    }
    case OptimizerKind::AdagradMomentum:
      return adagrad_momentum(in.state, g, in.settings);
    case OptimizerKind::Adam:
      return adam(in.state, g, in.settings, in.steps_done, part);
    case OptimizerKind::Ftrl:
      return ftrl(in.state, g, in.settings, in.plain_ops);
    case OptimizerKind::Frozen:
      break;
  }
  return in.state;
}

}  // namespace

std::map<Setting, double> settings_of(const Optimizer& o) {
  std::map<Setting, double> all = {{Setting::Rate, o.learning_rate.constant},
                                   {Setting::LeastGradient, o.clip_gradient.low},
                                   {Setting::MostGradient, o.clip_gradient.high},
                                   {o.decouples_decay ? Setting::DecoupledDecay : Setting::WeightDecay, o.weight_decay},
                                   {Setting::LeastWeight, o.clip_weight.low},
                                   {Setting::MostWeight, o.clip_weight.high},
                                   {Setting::RateDecay, o.rate_decay},
                                   {Setting::EpsilonAfterCorrection, o.epsilon_after_correction ? o.epsilon : 0},
                                   {Setting::FirstStep, static_cast<double>(o.first_step)}};
  std::erase_if(all, [](const auto& entry) {
    return entry.first != Setting::Rate && entry.second == neutral_value(entry.first);
  });
  if (o.kind == OptimizerKind::Adagrad || has_row_state(o)) all[Setting::Epsilon] = o.epsilon;
  if (o.kind == OptimizerKind::SgdMomentum || o.kind == OptimizerKind::AdagradMomentum) {
    all.insert({{Setting::Beta1, o.beta1},
                {Setting::OfMomentum, o.nesterov ? o.beta1 : 1},
                {Setting::OfStep, o.nesterov ? 1 : 0}});
  }
  if (o.kind == OptimizerKind::AdagradMomentum) {
    all.insert({{Setting::Epsilon, o.epsilon},
                {Setting::Beta2, o.beta2},
                {Setting::Gain2, o.beta2 < 1 ? 1 - o.beta2 : 1},
                {Setting::Power, o.power}});
  }
  if (o.kind == OptimizerKind::Adam) {
    const auto logarithm = [&](double beta) {
      return o.bias_correction ? std::max(std::log(beta), kLogOfZero) : kLogOfZero;
    };
    all.insert({{Setting::Epsilon, o.sum_inside_sqrt || o.epsilon_after_correction ? 0 : o.epsilon},
                {Setting::EpsilonInside, o.sum_inside_sqrt ? o.epsilon * o.epsilon : 0},
                {Setting::Beta1, o.beta1},
                {Setting::Gain1, 1 - o.beta1},
                {Setting::LogBeta1, logarithm(o.beta1)},
                {Setting::Beta2, o.beta2},
                {Setting::Gain2, 1 - o.beta2},
                {Setting::LogBeta2, logarithm(o.beta2)}});
  }
  if (o.kind == OptimizerKind::Ftrl)
    all.insert({{Setting::Power, o.power}, {Setting::L1, o.l1}, {Setting::TwiceL2, 2 * o.l2}, {Setting::Beta, o.beta}});
  return all;
}

Expr bias_correction(const Settings& settings, Expr steps_done) {
  const Expr t = adam_step(settings, steps_done);
  const Expr of_mean = gathered_share(t, settings.at(Setting::LogBeta1));
  return sqrt(gathered_share(t, settings.at(Setting::LogBeta2))) / of_mean;
}

double neutral_value(Setting setting) {
  if (setting == Setting::LeastGradient || setting == Setting::LeastWeight) return -INFINITY;
  return setting == Setting::MostGradient || setting == Setting::MostWeight ? INFINITY : 0;
}

bool needs_dense_gradient(const Optimizer& optimizer) {
  const bool has_parts =
      optimizer.kind == OptimizerKind::Adam && optimizer.weight_decay == 0 && optimizer.clip_gradient.holds_zero();
  return !optimizer.lazy && !has_parts;
}

std::vector<Expr> apply_optimizer(OptimizerKind kind, UpdatePart part, const UpdateOperands& operands) {
  const Settings& h = operands.settings;
  Expr g = clamp(operands.gradient, h, Setting::LeastGradient, Setting::MostGradient);
  if (h.contains(Setting::WeightDecay)) g = g + h.at(Setting::WeightDecay) * operands.state[0];
  State next = apply_rule(kind, part, operands, g);
  if (next[0].id != operands.state[0].id) next[0] = clamp(next[0], h, Setting::LeastWeight, Setting::MostWeight);
  return next;
}

std::vector<Expr> apply_optimizer(const Optimizer& optimizer, const std::vector<Expr>& state, Expr gradient,
                                  Expr steps_done, Expr rate) {
  UpdateOperands operands{state, gradient, std::nullopt, steps_done, {{Setting::Rate, rate}}};
  for (const auto& [setting, value] : settings_of(optimizer)) {
    if (setting != Setting::Rate) operands.settings[setting] = scalar(*gradient.graph, value);
  }
  return apply_optimizer(optimizer.kind, UpdatePart::Whole, operands);
}

std::vector<Expr> apply_to_rows(const Optimizer& optimizer, const std::vector<Expr>& state, Expr ids, Expr rows,
                                Expr steps_done, Expr rate) {
  if (!optimizer.lazy)
    return apply_optimizer(optimizer, state, densify(ids, rows, state[0].dims()[0].size), steps_done, rate);
  // Equal ids meet at their rank. The places that are left over get the id -1.
  const int64_t count = ids.dims()[0].size;
  const Expr ranks = make_node(Op::Ranks, {ids});
  const Expr none = filled(expand(ids, 1), -1);
  const Expr distinct = reshape(make_node(Op::SetRows, {none, ranks, expand(ids, 1)}), ids.dims());
  const State before = collect(state, [&](Expr tensor) { return take(tensor, distinct, 0); });
  State next = apply_optimizer(optimizer, before, densify(ranks, rows, count), steps_done, rate);
  for (size_t i = 0; i < next.size(); ++i) next[i] = make_node(Op::SetRows, {state[i], distinct, next[i]});
  return next;
}

}  // namespace shardwright
