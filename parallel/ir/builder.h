// A small typed builder of programs, so that lowering code reads like the maths.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "parallel/ir/program.h"
#include "parallel/target/dialect.h"

namespace shardwright {

class Builder;

struct Value {
  Builder* builder = nullptr;
  ValueId id = 0;

  const ArrayType& type() const;
  DType dtype() const { return type().dtype; }
  const Sizes& shape() const { return type().shape; }
  int64_t size(size_t axis) const { return shape().at(axis); }
  int64_t rank() const { return std::ssize(shape()); }
  bool operator==(const Value&) const = default;
};

using Values = std::vector<Value>;

class Builder {
 public:
  /// What the dialect refuses is built from other ops, except for loops, whose bounds only the caller knows.
  Builder(std::string name, Mesh mesh, Dialect dialect = {});
  /// Goes on after the instructions that it has.
  explicit Builder(Program program) : program_(std::move(program)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value argument(Port port);
  /// The port takes the value's type.
  void result(Port port, Value value);
  Program finish() &&;

  /// Names what the instructions from now on serve.
  void set_cause(Cause cause) { cause_ = std::move(cause); }
  const Cause& cause() const { return cause_; }
  const Dialect& dialect() const { return program_.dialect; }
  bool for_cpu() const { return program_.dialect.for_cpu; }
  const Refusals& refuses() const { return program_.dialect.refuses; }
  /// The type that stands for `dtype` in this program.
  DType held_as(DType dtype) const { return dtype == DType::Int64 && refuses().wide_integers ? DType::Int32 : dtype; }
  const Mesh& mesh() const { return program_.mesh; }
  const ArrayType& type(ValueId id) const { return program_.types[id]; }

  Values emit(Opcode opcode, const Values& operands, const std::vector<ArrayType>& results, Details details = {});

  /// One whose values the program already has.
  void append(Instruction instruction) { region_->instructions.push_back(std::move(instruction)); }

  Value scalar(DType dtype, double value);
  Value full(const ArrayType& type, double value);
  /// For element-wise ops, which XLA fuses them into. Outside regions, equal ones are made once.
  Value shared_scalar(DType dtype, double value);
  Value shared_broadcast(Value scalar, const Sizes& shape);
  Value zeros(Sizes shape) { return full({DType::Float32, std::move(shape)}, 0); }
  Value integers(Sizes values, DType dtype = DType::Int32);
  Value floats(const std::vector<double>& values);
  /// Each element's position along `axis`.
  Value iota(Sizes shape, int64_t axis);

  /// Applies `body` for as long as `condition` holds. The cost model counts the body `expected_trips` times.
  Values loop(const Values& initial, double expected_trips, const std::function<Value(const Values&)>& condition,
              const std::function<Values(const Values&)>& body);
  /// Applies `body` to first, first + 1, ... below `stop`, which may be known only at run time.
  /// The results are followed by the number at which it stopped.
  Values repeat(Value first, Value stop, const Values& initial, double expected_trips,
                const std::function<Values(Value, const Values&)>& body);

  /// Emits `portable`, and returns its values. In a program for CPU devices, `with_kernels` becomes their `Shortcut`.
  /// It must give the same values wherever they are read, up to the order of sums, and may use none that `portable`
  /// makes.
  Values with_shortcut(const std::function<Values()>& portable, const std::function<Values()>& with_kernels);

  /// Of the instructions that `build` emits, from new arguments with the types of `like`.
  Region build_region(const Values& like, const std::function<Values(const Values&)>& build);

 private:
  Value new_value(const ArrayType& type);

  Program program_;
  Region* region_ = &program_.body;
  Cause cause_;
  std::map<std::pair<DType, int64_t>, Value> scalars_;
  std::map<std::pair<ValueId, Sizes>, Value> broadcasts_;
};

inline const ArrayType& Value::type() const { return builder->type(id); }

/// The count that ends the results of `Builder::repeat`, such that whatever uses it comes after the whole loop.
Value rounds_done(const Values& results);

/// A value, or a number that takes the dtype of the value beside it.
struct Operand {
  Operand(Value from) : value(from) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number from) : number(static_cast<double>(from)) {}

  Value value;
  double number = 0;
};

/// Operands are scalars, or have one rank. Scalars and axes of size 1 are stretched.
Value elementwise(Opcode opcode, const std::vector<Operand>& operands);

inline Value operator+(Operand a, Operand b) { return elementwise(Opcode::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return elementwise(Opcode::Subtract, {a, b}); }
inline Value operator*(Operand a, Operand b) { return elementwise(Opcode::Multiply, {a, b}); }
inline Value operator/(Operand a, Operand b) { return elementwise(Opcode::Divide, {a, b}); }
inline Value operator%(Operand a, Operand b) { return elementwise(Opcode::Remainder, {a, b}); }
inline Value operator&(Operand a, Operand b) { return elementwise(Opcode::And, {a, b}); }
inline Value operator|(Operand a, Operand b) { return elementwise(Opcode::Or, {a, b}); }
inline Value operator^(Operand a, Operand b) { return elementwise(Opcode::Xor, {a, b}); }
inline Value operator>>(Operand a, Operand b) { return elementwise(Opcode::ShiftRight, {a, b}); }
inline Value operator<(Operand a, Operand b) { return elementwise(Opcode::Less, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return elementwise(Opcode::LessEqual, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value operator-(Value a) { return elementwise(Opcode::Negate, {a}); }
inline Value equal(Operand a, Operand b) { return elementwise(Opcode::Equal, {a, b}); }
inline Value not_equal(Operand a, Operand b) { return elementwise(Opcode::NotEqual, {a, b}); }
inline Value maximum(Operand a, Operand b) { return elementwise(Opcode::Maximum, {a, b}); }
inline Value minimum(Operand a, Operand b) { return elementwise(Opcode::Minimum, {a, b}); }
inline Value abs(Value x) { return elementwise(Opcode::Abs, {x}); }
inline Value sqrt(Value x) { return elementwise(Opcode::Sqrt, {x}); }
inline Value select(Value condition, Operand yes, Operand no) {
  return elementwise(Opcode::Select, {condition, yes, no});
}
/// Of integers.
Value clamp(Value x, int64_t least, int64_t most);
/// A scalar that is false, but not so plainly that XLA would stop waiting for `x`.
Value false_after(Value x);
Value convert(Value x, DType dtype);
/// The same bits, as a type of the same width.
Value bitcast(Value x, DType dtype);

/// One size may be -1.
Value reshape(Value x, Sizes shape);
inline Value flatten(Value x) { return reshape(x, {-1}); }
inline Value as_column(Value x) { return reshape(x, {-1, 1}); }
inline Value as_row(Value x) { return reshape(x, {1, -1}); }
/// Axis i of `x` becomes axis `axes[i]`.
Value broadcast(Value x, Sizes shape, Sizes axes);
Value transpose(Value x, const Sizes& permutation);
Value slice(Value x, int64_t axis, int64_t start, int64_t stop);
/// Element `index` of a vector, as a scalar.
inline Value element(Value x, int64_t index) { return reshape(slice(x, 0, index, index + 1), {}); }
Value concatenate(const Values& parts, int64_t axis);
/// Extends `axis` to `size` with `fill`.
Value pad(Value x, int64_t axis, int64_t size, double fill);
/// Both move a start that would run past the end back until it fits.
Value dynamic_slice(Value x, int64_t axis, Value start, int64_t size);
Value dynamic_update(Value x, Value start, Value rows, int64_t axis = 0);

/// The slices at `indices` along `axis`. An index that is out of bounds is clamped, so mask what it reads.
Value gather(Value x, Value indices, int64_t axis = 0);
/// Combines `updates[i]` into `x[indices[i]]`. An index that is out of bounds is dropped.
Value scatter(Value x, Value indices, Value updates, details::Scatter how);
inline Value scatter_add(Value x, Value indices, Value updates) {
  return scatter(x, indices, updates, {Reduction::Sum});
}
/// A TPU sorts the indices of any other scatter, and sorts are slow to compile and to run.
inline Value scatter_sorted(Value x, Value indices, Value updates, Reduction reduction) {
  return scatter(x, indices, updates, {.reduction = reduction, .sorted = true});
}

/// The same for windows of a matrix, [n, height, width], whose corners are [n, 2]. They must not overlap,
/// and are slow on a TPU.
Value gather_windows(Value x, Value corners, int64_t height, int64_t width);
Value replace_windows(Value x, Value corners, Value windows);

/// The value that a reduction leaves unchanged.
Value identity_of(Builder& builder, Reduction reduction, DType dtype);
Value reduce(Value x, Reduction reduction, const Sizes& axes);
inline Value sum(Value x, const Sizes& axes) { return reduce(x, Reduction::Sum, axes); }
inline Value count(Value mask, const Sizes& axes) { return sum(convert(mask, DType::Int32), axes); }
/// Inclusive, along the last axis.
Value cumulative_sum(Value x);
Value dot(Value left, Value right, details::Dot axes);
Values sort(const Values& operands, details::Sort how);

Value all_reduce(Value x, Reduction reduction, const Sizes& mesh_axes);
Value all_gather(Value x, int64_t axis, const Sizes& mesh_axes);
/// Each device gets its part of the sum along `axis`.
Value reduce_scatter(Value x, int64_t axis, const Sizes& mesh_axes);
/// Part p along `split` goes to device p, and part p of the result along `joined` comes from it.
Value all_to_all(Value x, int64_t split, int64_t joined, const Sizes& mesh_axes);
/// The same among all devices, for the equal parts of axis 0.
Value swap_parts(Value x);

}  // namespace shardwright
