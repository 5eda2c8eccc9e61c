#include <cmath>

#include "onnx_writer/primitives.h"
#include "support/fail.h"

namespace shardwright::onnx {
namespace {

/// The primitives that are one op of ONNX, on the same operands.
const std::map<Op, std::string>& direct_ops() {
  static const std::map<Op, std::string> kOps = {
      {Op::Add, "Add"},     {Op::Sub, "Sub"},   {Op::Mul, "Mul"}, {Op::Pow, "Pow"}, {Op::Maximum, "Max"},
      {Op::Minimum, "Min"}, {Op::Sqrt, "Sqrt"}, {Op::Exp, "Exp"}, {Op::Log, "Log"}, {Op::Floor, "Floor"},
      {Op::Relu, "Relu"},   {Op::Tanh, "Tanh"}, {Op::Sin, "Sin"}, {Op::Cos, "Cos"}, {Op::Softplus, "Softplus"}};
  return kOps;
}

/// The lowest integer divided by -1 would stop the process.
Value integer_quotient(Value a, Value b) {
  const Value negates = equal(b, -1);
  return where(negates, 0 - a, a / where(negates, 1, b));
}

/// With t = tanh(x / 2) it is 2t / (1 - t), which keeps the digits of a small x.
Value exp_less_one(Value x) {
  const Value t = call("Tanh", {x * 0.5});
  return where(call("Abs", {x}) < 0.5, (t + t) / (1 - t), call("Exp", {x}) - 1);
}

/// The quotient makes up for the rounding of 1 + x.
Value log_of_one_plus(Value x) {
  const Value sum = x + 1, logarithm = call("Log", {sum});
  return where(equal(sum, 1), x, where(x > 1, logarithm, logarithm * (x / (sum - 1))));
}

/// ONNX leaves open what NaN and floats beyond the type become.
Value saturated(Value x, Element type) {
  const float end = type == Element::Int32 ? 0x1p31F : 0x1p63F;
  const Value within = minimum(maximum(where(is_nan(x), 0, x), -end), std::nextafter(end, 0.0F));
  return where(x >= end, static_cast<double>(end) - 1, cast(within, type));
}

}  // namespace

Value elementwise(const Node& node, const Values& operands) {
  if (direct_ops().contains(node.op)) return call(direct_ops().at(node.op), operands);
  const Value x = operands[0];
  const Element type = element_of(node.type.dtype);
  switch (node.op) {
    case Op::Div:
      return type == Element::Float ? x / operands[1] : integer_quotient(x, operands[1]);
    case Op::Expm1:
      return exp_less_one(x);
    case Op::Log1p:
      return log_of_one_plus(x);
    case Op::Erfc:
      return 1 - call("Erf", {x});
    case Op::Sigmoid:
      // ONNX Runtime's own is a multiple of 6e-8, so it cannot rank small chances, and their logarithms are wrong.
      return call("Reciprocal", {call("Exp", {-x}) + 1});
    case Op::Equal:
      return equal(x, operands[1]);
    case Op::Greater:
      return x > operands[1];
    case Op::GreaterEqual:
      return x >= operands[1];
    case Op::Select:
      return where(x, operands[1], operands[2]);
    case Op::Cast:
      return x.type() == Element::Float ? saturated(x, type) : cast(x, type);
    default:
      internal_error("no formula in ONNX for a node of " + node.scope);
  }
}

Value exactly_convertible(const Node& node, Value integers) {
  const bool rounds = node.type.dtype == DType::Float32;
  const Value converted = cast(integers, element_of(node.type.dtype));
  const Value is_changed = !equal(cast(converted, Element::Int64), cast(integers, Element::Int64));
  const char* fault = rounds ? "round an integer to float32; subtract an integer first, or cast it to accept that"
                             : "wrap an integer around to int32; keep it in int64";
  return unless(is_changed, fmt::format("the node {} would {}", quote(node.scope), fault), integers);
}

}  // namespace shardwright::onnx
