#include "onnx_writer/formulas.h"

#include <algorithm>
#include <cmath>

namespace shardwright::onnx {
namespace {

Values both(Operand a, Operand b) {
  const Value like = a.value ? *a.value : *b.value;
  const auto typed = [&](Operand x) { return x.value ? *x.value : like.builder->scalar(like.type(), x.number); };
  return {typed(a), typed(b)};
}

Value truth_of(const std::string& op, const Values& inputs) {
  return inputs[0].builder->add(op, inputs, Element::Bool);
}

Value logical(const std::string& op, const Values& inputs) {
  return call(inputs[0].type() == Element::Bool ? op : "Bitwise" + op, inputs);
}

}  // namespace

Value call(const std::string& op, const Values& inputs, const Settings& settings) {
  return inputs[0].builder->add(op, inputs, inputs[0].type(), settings);
}

Value operator+(Operand a, Operand b) { return call("Add", both(a, b)); }
Value operator-(Operand a, Operand b) { return call("Sub", both(a, b)); }
Value operator*(Operand a, Operand b) { return call("Mul", both(a, b)); }
Value operator/(Operand a, Operand b) { return call("Div", both(a, b)); }
Value operator-(Value x) { return call("Neg", {x}); }
Value maximum(Operand a, Operand b) { return call("Max", both(a, b)); }
Value minimum(Operand a, Operand b) { return call("Min", both(a, b)); }

Value equal(Operand a, Operand b) { return truth_of("Equal", both(a, b)); }
Value operator<(Operand a, Operand b) { return truth_of("Less", both(a, b)); }
Value operator>(Operand a, Operand b) { return truth_of("Greater", both(a, b)); }
Value operator>=(Operand a, Operand b) { return truth_of("GreaterOrEqual", both(a, b)); }
Value is_nan(Value x) { return truth_of("IsNaN", {x}); }

Value operator&(Operand a, Operand b) { return logical("And", both(a, b)); }
Value operator|(Value a, Value b) { return logical("Or", {a, b}); }
Value operator^(Operand a, Operand b) { return logical("Xor", both(a, b)); }
Value operator!(Value x) { return logical("Not", {x}); }
Value operator>>(Value x, int bits) { return x / std::ldexp(1, bits); }

Value where(Value condition, Operand yes, Operand no) {
  Builder& builder = *condition.builder;
  if (!yes.value && !no.value) yes = builder.scalar(Element::Float, yes.number);
  const Values choices = both(yes, no);
  // ONNX Runtime has no Where of booleans.
  if (choices[0].type() == Element::Bool) return (condition & choices[0]) | ((!condition) & choices[1]);
  return builder.add("Where", {condition, choices[0], choices[1]}, choices[0].type());
}

Value cast(Value x, Element type) {
  return x.type() == type ? x : x.builder->add("Cast", {x}, type, {{"to", static_cast<int64_t>(type)}});
}

Value nearest_bfloat16(Value x) { return cast(cast(x, Element::Bfloat16), Element::Float); }

Value unsqueeze(Value x, int64_t axis) { return call("Unsqueeze", {x, x.builder->integers({axis})}); }

Value concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : call("Concat", parts, {{"axis", axis}});
}

Value slice(Value x, int64_t axis, int64_t start, int64_t stop) {
  Builder& builder = *x.builder;
  return call("Slice", {x, builder.integers({start}), builder.integers({stop}), builder.integers({axis})});
}

Value transpose(Value x, const Sizes& order) {
  return std::ranges::is_sorted(order) ? x : call("Transpose", {x}, {{"perm", order}});
}

Value pad(Value x, int64_t axis, int64_t count) {
  Builder& builder = *x.builder;
  return call("Pad", {x, builder.integers({0, count}), builder.scalar(x.type(), 0), builder.integers({axis})});
}

Value gather(Value x, Value indices, int64_t axis) { return call("Gather", {x, indices}, {{"axis", axis}}); }

Value reduce(const std::string& op, Value x, const Sizes& axes, bool keeps_axes) {
  return call(op, axes.empty() ? Values{x} : Values{x, x.builder->integers(axes)},
              {{"keepdims", int64_t{keeps_axes ? 1 : 0}}});
}

Value unless(Value faults, const std::string& message, Value x) {
  Builder& builder = *x.builder;
  const Value count = reduce("ReduceSum", cast(faults, Element::Int64), {});
  std::string label = builder.set_label(message);
  const Value zero = gather(builder.constant(x.type(), {1}, {0}), count);
  builder.set_label(std::move(label));
  return x + zero;
}

/// A binary search whose steps are the same for every key, so that they can be unrolled.
Value last_not_above(Value keys, int64_t count, Value wanted) {
  Value position = cast(wanted, Element::Int64) * 0;
  for (int64_t left = count; left > 1; left -= left / 2) {
    const int64_t half = left / 2;
    const Value probe = position + half;
    position = where(gather(keys, probe) > wanted, position, probe);
  }
  return position;
}

}  // namespace shardwright::onnx
