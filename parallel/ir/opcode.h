// The instructions of a program, each with its name in StableHLO.
#pragma once

#include <string_view>

namespace shardwright {

enum class Opcode {
  // Element by element.
  Add,
  Subtract,
  Multiply,
  Divide,
  Remainder,
  Power,
  Maximum,
  Minimum,
  And,
  Or,
  Xor,
  ShiftRight,
  Negate,
  Abs,
  Sign,
  Floor,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Logistic,
  Tanh,
  Sine,
  Cosine,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Select,
  Clamp,
  Bitcast,
  Convert,
  // Making and moving elements.
  Constant,
  Iota,
  Broadcast,
  Reshape,
  Transpose,
  Slice,
  Concatenate,
  DynamicSlice,
  DynamicUpdateSlice,
  Gather,
  Scatter,
  // Combining them.
  Reduce,
  CumulativeSum,
  Dot,
  Sort,
  While,
  Composite,
  Kernel,
  AllReduce,
  ReduceScatter,
  AllGather,
  AllToAll,
};

std::string_view stablehlo_name(Opcode opcode);
/// Comparisons are, too.
bool is_elementwise(Opcode opcode);
bool is_comparison(Opcode opcode);
bool is_collective(Opcode opcode);

}  // namespace shardwright
