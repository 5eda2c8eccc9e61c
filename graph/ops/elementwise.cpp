// Primitives that work element by element, on operands of one shape.

#include <algorithm>
#include <cmath>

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

Primitive unary(Op op, std::string_view name, double (*function)(double), Gradient gradient) {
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
  const bool compares = op == Op::Equal || op == Op::Greater;
  const bool linear = op == Op::Add || op == Op::Sub;
  return {op, name, compares ? boolean_type : same_type, aligned_factors, linear, std::move(gradient), evaluate};
}

Primitive relu_primitive() {
  Primitive relu = unary(
      Op::Relu, "relu", [](double x) { return std::max(x, 0.0); },
      [](Expr y, Expr g) { return Cotangents{where(binary(Op::Greater, y, filled(y, 0)), g)}; });
  relu.nearest_kink = [](const Evaluation& evaluation, const Node& node) {
    return nearest_gap(evaluation[node.inputs[0]].values, evaluation[node.inputs[0]].values);
  };
  return relu;
}

/// σ(x) σ(-x). The usual y (1 - y) loses its digits as y nears 1, and Adam makes whole steps of what is left.
Expr sigmoid_slope(Expr x) { return make_node(Op::Sigmoid, {x}) * make_node(Op::Sigmoid, {-x}); }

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
      pairwise(
          Op::Div, "div", [](double a, double b) { return a / b; },
          [](Expr y, Expr g) { return Cotangents{g / y.input(1), -(g * y / y.input(1))}; }),
      pairwise(
          Op::Equal, "equal", [](double a, double b) { return a == b ? 1.0 : 0.0; }, nullptr),
      pairwise(
          Op::Greater, "greater", [](double a, double b) { return a > b ? 1.0 : 0.0; }, nullptr),
      unary(
          Op::Sqrt, "sqrt", [](double x) { return std::sqrt(x); },
          [](Expr y, Expr g) { return Cotangents{g / (y + y)}; }),
      unary(
          Op::Expm1, "expm1", [](double x) { return std::expm1(x); },
          [](Expr y, Expr g) { return Cotangents{g * y + g}; }),
      relu_primitive(),
      unary(
          Op::Sigmoid, "sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); },
          [](Expr y, Expr g) { return Cotangents{g * sigmoid_slope(y.input(0))}; }),
      unary(
          Op::Tanh, "tanh", [](double x) { return std::tanh(x); },
          [](Expr y, Expr g) { return Cotangents{g * filled(y, 4) * sigmoid_slope(y.input(0) + y.input(0))}; }),
      unary(
          Op::Softplus, "softplus", [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); },
          [](Expr y, Expr g) { return Cotangents{g * make_node(Op::Sigmoid, {y.input(0)})}; }),
      {.op = Op::Select,
       .name = "select",
       .infer = same_type,
       .factors = aligned_factors,
       .gradient = select_gradient,
       .evaluate = evaluate_select},
      // Casts only ever widen: from booleans to numbers, and from integers to wider ones or to floats.
      {.op = Op::Cast,
       .name = "cast",
       .infer = declared_type,
       .factors = aligned_factors,
       .evaluate = [](const Evaluation& evaluation, const Node& node) { return evaluation[node.inputs[0]]; }},
  };
}

}  // namespace shardwright
