// ONNX's ops as operators and functions. They broadcast as in NumPy.
#pragma once

#include "onnx_writer/builder.h"

namespace shardwright::onnx {

/// A value, or a number that takes the type of the value beside it.
struct Operand {
  Operand(Value value) : value(value) {}
  Operand(double number) : number(number) {}

  std::optional<Value> value;
  double number = 0;
};

/// An op whose result has the type of its first input.
Value call(const std::string& op, const Values& inputs, const Settings& settings = {});

Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
/// Integers are divided towards zero.
Value operator/(Operand a, Operand b);
Value operator-(Value x);
Value maximum(Operand a, Operand b);
Value minimum(Operand a, Operand b);

Value equal(Operand a, Operand b);
Value operator<(Operand a, Operand b);
Value operator>(Operand a, Operand b);
Value operator>=(Operand a, Operand b);
Value is_nan(Value x);

// Of booleans, or of the bits of integers.
Value operator&(Operand a, Operand b);
Value operator|(Value a, Value b);
Value operator^(Operand a, Operand b);
Value operator!(Value x);
/// Of an integer that is not negative.
Value operator>>(Value x, int bits);

/// If both choices are numbers, they are floats.
Value where(Value condition, Operand yes, Operand no);
/// A float must be within the range of an integer type.
Value cast(Value x, Element type);
Value nearest_bfloat16(Value x);

/// With a new axis of size 1.
Value unsqueeze(Value x, int64_t axis);
Value concat(const Values& parts, int64_t axis);
Value slice(Value x, int64_t axis, int64_t start, int64_t stop);
/// Axis i of the result is axis `order[i]` of `x`.
Value transpose(Value x, const Sizes& order);
/// With zeros after the end of an axis.
Value pad(Value x, int64_t axis, int64_t count);
/// An index past the end makes the run fail, and a negative one counts from the end.
Value gather(Value x, Value indices, int64_t axis = 0);
/// Such as "ReduceSum". Without axes, it reduces over all.
Value reduce(const std::string& op, Value x, const Sizes& axes, bool keeps_axes = false);

/// The same as `x`, unless any of `faults` holds. Then the run fails, in a node whose name is the message.
Value unless(Value faults, const std::string& message, Value x);

/// For each of `wanted`, the position of the last of the `count` ascending `keys` that is not above it, or else 0.
Value last_not_above(Value keys, int64_t count, Value wanted);

}  // namespace shardwright::onnx
