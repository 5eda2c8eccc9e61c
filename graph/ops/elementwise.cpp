// Primitives that work element by element, on operands of one shape.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {
namespace {

using Gradient = decltype(Primitive::gradient);

TensorType same_type(const Graph& graph, const Node& node) {
  const TensorType& type = graph[node.inputs.back()].type;
  for (const NodeId input : node.inputs) ensure(graph[input].type.dims == type.dims, "operands differ in shape");
  return type;
}

TensorType boolean_type(const Graph& graph, const Node& node) { return {DType::Bool, same_type(graph, node).dims}; }

Primitive single(Op op, std::string_view name, double (*function)(double), Gradient gradient) {
  const auto evaluate = [function](const Evaluation& evaluation, const Node& node) {
    Array result = evaluation[node.inputs[0]];
    for (double& value : result.values) value = function(value);
    return result;
  };
  return {op, name, same_type, aligned_factors, false, std::move(gradient), evaluate};
}

Primitive pairwise(Op op, std::string_view name, double (*function)(double, double), Gradient gradient) {
  const auto evaluate = [function](const Evaluation& evaluation, const Node& node) {
    Array result = evaluation[node.inputs[0]];
    const std::vector<double>& other = evaluation[node.inputs[1]].values;
    for (size_t i = 0; i < other.size(); ++i) result.values[i] = function(result.values[i], other[i]);
    return result;
  };
  const bool compares = op == Op::Equal || op == Op::Greater || op == Op::GreaterEqual;
  const bool linear = op == Op::Add || op == Op::Sub;
  return {op, name, compares ? boolean_type : same_type, aligned_factors, linear, std::move(gradient), evaluate};
}

/// For an op whose gradient jumps where its two operands are equal.
Primitive with_kink(Primitive primitive) {
  primitive.nearest_kink = [](const Evaluation& evaluation, const Node& node) {
    std::vector<double> gaps = evaluation[node.inputs[0]].values;
    for (size_t i = 0; i < gaps.size(); ++i) gaps[i] -= evaluation[node.inputs[1]].values[i];
    const bool rounds = evaluation.graph()[node.inputs[0]].type.dtype == DType::Float32;
    return rounds ? nearest_gap(gaps, evaluation[node.inputs[0]].values) : 1.0;
  };
  return primitive;
}

/// Of a maximum or a minimum. A tie shares it equally.
Cotangents winner_gradient(Expr y, Expr g) {
  const Expr half = g * 0.5;
  const Expr share = select(equal(y.input(0), y.input(1)), half, g);
  return {where(equal(y, y.input(0)), share), where(equal(y, y.input(1)), share)};
}

Cotangents pow_gradient(Expr y, Expr g) {
  const Expr base = y.input(0);
  const Expr exponent = y.input(1);
  // x⁰ is flat at 0 too, and so is 0ʸ.
  const Expr one_less = exponent - 1;
  const Expr lowered = select(equal(exponent, filled(y, 0)), exponent, one_less);
  const Expr power = pow(base, lowered);
  const Expr of_base = g * exponent * power;
  const Expr one = filled(y, 1);
  const Expr logarithm = log(select(equal(base, filled(y, 0)), one, base));
  return {of_base, g * y * logarithm};
}

/// Floats go to integers towards zero, and stop at the ends of the type. NaN gives 0.
Array evaluate_cast(const Evaluation& evaluation, const Node& node) {
  Array result = evaluation[node.inputs[0]];
  if (evaluation.graph()[node.inputs[0]].type.dtype != DType::Float32) return result;
  const double end = node.type.dtype == DType::Int32 ? 0x1p31 : 0x1p63;
  for (double& value : result.values) value = std::isnan(value) ? 0 : std::clamp(std::trunc(value), -end, end - 1);
  return result;
}

/// Integers are divided towards zero.
Primitive div_primitive() {
  Primitive div = pairwise(
      Op::Div, "div", [](double a, double b) { return a / b; },
      [](Expr y, Expr g) { return Cotangents{g / y.input(1), -(g * y / y.input(1))}; });
  div.evaluate = [exactly = div.evaluate](const Evaluation& evaluation, const Node& node) {
    Array result = exactly(evaluation, node);
    if (node.type.dtype == DType::Float32) return result;
    for (double& value : result.values) value = std::trunc(value);
    return result;
  };
  return div;
}

Primitive relu_primitive() {
  Primitive relu = single(
      Op::Relu, "relu", [](double x) { return std::max(x, 0.0); },
      [](Expr y, Expr g) { return Cotangents{where(binary(Op::Greater, y, filled(y, 0)), g)}; });
  relu.nearest_kink = [](const Evaluation& evaluation, const Node& node) {
    return nearest_gap(evaluation[node.inputs[0]].values, evaluation[node.inputs[0]].values);
  };
  return relu;
}

/// σ(x) σ(-x). The usual y (1 - y) loses its digits as y nears 1, and Adam makes whole steps of what is left.
Expr sigmoid_slope(Expr x) {
  const Expr mirrored = make_node(Op::Sigmoid, {-x});
  return make_node(Op::Sigmoid, {x}) * mirrored;
}

Array evaluate_select(const Evaluation& evaluation, const Node& node) {
  const std::vector<double>& condition = evaluation[node.inputs[0]].values;
  const std::vector<double>& otherwise = evaluation[node.inputs[2]].values;
  Array result = evaluation[node.inputs[1]];
  for (size_t i = 0; i < condition.size(); ++i) {
    if (condition[i] == 0) result.values[i] = otherwise[i];
  }
  return result;
}

Cotangents select_gradient(Expr y, Expr g) {
  return {std::nullopt, where(y.input(0), g), make_node(Op::Select, {y.input(0), filled(g, 0), g})};
}

}  // namespace

std::vector<Primitive> elementwise_primitives() {
  return {
      pairwise(
          Op::Add, "add", [](double a, double b) { return a + b; }, [](Expr, Expr g) { return Cotangents{g, g}; }),
      pairwise(
          Op::Sub, "sub", [](double a, double b) { return a - b; }, [](Expr, Expr g) { return Cotangents{g, -g}; }),
      pairwise(
          Op::Mul, "mul", [](double a, double b) { return a * b; },
          [](Expr y, Expr g) { return Cotangents{g * y.input(1), g * y.input(0)}; }),
      div_primitive(),
      pairwise(
          Op::Pow, "pow", [](double a, double b) { return std::pow(a, b); }, pow_gradient),
      with_kink(pairwise(
          Op::Maximum, "maximum", [](double a, double b) { return std::isnan(b) ? b : std::max(a, b); },
          winner_gradient)),
      with_kink(pairwise(
          Op::Minimum, "minimum", [](double a, double b) { return std::isnan(b) ? b : std::min(a, b); },
          winner_gradient)),
      pairwise(
          Op::Equal, "equal", [](double a, double b) { return a == b ? 1.0 : 0.0; }, nullptr),
      with_kink(pairwise(
          Op::Greater, "greater", [](double a, double b) { return a > b ? 1.0 : 0.0; }, nullptr)),
      with_kink(pairwise(
          Op::GreaterEqual, "greater_equal", [](double a, double b) { return a >= b ? 1.0 : 0.0; }, nullptr)),
      single(
          Op::Sqrt, "sqrt", [](double x) { return std::sqrt(x); },
          [](Expr y, Expr g) { return Cotangents{g / (y + y)}; }),
      single(
          Op::Exp, "exp", [](double x) { return std::exp(x); }, [](Expr y, Expr g) { return Cotangents{g * y}; }),
      single(
          Op::Expm1, "expm1", [](double x) { return std::expm1(x); },
          [](Expr y, Expr g) { return Cotangents{g * exp(y.input(0))}; }),
      single(
          Op::Log, "log", [](double x) { return std::log(x); },
          [](Expr y, Expr g) { return Cotangents{g / y.input(0)}; }),
      single(
          Op::Log1p, "log1p", [](double x) { return std::log1p(x); },
          [](Expr y, Expr g) { return Cotangents{g / (y.input(0) + 1)}; }),
      single(
          Op::Erfc, "erfc", [](double x) { return std::erfc(x); },
          [](Expr y, Expr g) {
            return Cotangents{g * exp(-(y.input(0) * y.input(0))) * (-2 * std::numbers::inv_sqrtpi)};
          }),
      single(
          Op::Floor, "floor", [](double x) { return std::floor(x); }, [](Expr, Expr) { return Cotangents(1); }),
      relu_primitive(),
      single(
          Op::Sigmoid, "sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); },
          [](Expr y, Expr g) { return Cotangents{g * sigmoid_slope(y.input(0))}; }),
      single(
          Op::Tanh, "tanh", [](double x) { return std::tanh(x); },
          [](Expr y, Expr g) {
            const Expr slope = sigmoid_slope(y.input(0) + y.input(0));
            return Cotangents{g * filled(y, 4) * slope};
          }),
      single(
          Op::Sin, "sin", [](double x) { return std::sin(x); },
          [](Expr y, Expr g) { return Cotangents{g * make_node(Op::Cos, {y.input(0)})}; }),
      single(
          Op::Cos, "cos", [](double x) { return std::cos(x); },
          [](Expr y, Expr g) { return Cotangents{-(g * make_node(Op::Sin, {y.input(0)}))}; }),
      single(
          Op::Softplus, "softplus", [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); },
          [](Expr y, Expr g) { return Cotangents{g * make_node(Op::Sigmoid, {y.input(0)})}; }),
      {.op = Op::Select,
       .name = "select",
       .infer = same_type,
       .factors = aligned_factors,
       .gradient = select_gradient,
       .evaluate = evaluate_select},
      single(
          Op::StopGradient, "stop_gradient", [](double x) { return x; }, [](Expr, Expr) { return Cotangents(1); }),
      // The first operand while training, and otherwise the second.
      {.op = Op::ByMode,
       .name = "by_mode",
       .infer = same_type,
       .factors = aligned_factors,
       .gradient = [](Expr, Expr g) { return Cotangents{g, std::nullopt}; },
       .evaluate = [](const Evaluation& evaluation,
                      const Node& node) { return evaluation[node.inputs[evaluation.moment().training ? 0 : 1]]; }},
      // Between different types, and never to booleans.
      {.op = Op::Cast, .name = "cast", .infer = declared_type, .factors = aligned_factors, .evaluate = evaluate_cast},
  };
}

}  // namespace shardwright
