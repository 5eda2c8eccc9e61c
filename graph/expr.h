// Building a graph with ordinary notation. Operands are promoted and broadcast as in NumPy.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace shardwright {

/// A node of a graph that is being built.
struct Expr {
  Graph* graph = nullptr;
  NodeId id{};

  /// Copies, because adding a node moves the others.
  TensorType type() const { return (*graph)[id].type; }
  Dims dims() const { return (*graph)[id].type.dims; }
  DType dtype() const { return (*graph)[id].type.dtype; }
  int64_t rank() const { return (*graph)[id].type.rank(); }
  Expr input(size_t index) const { return {graph, (*graph)[id].inputs[index]}; }
  template <typename T>
  T get() const {
    return (*graph)[id].get<T>();
  }
};

inline std::vector<NodeId> ids_of(const std::vector<Expr>& exprs) { return collect(exprs, &Expr::id); }

Expr make_node(Op op, const std::vector<Expr>& inputs, Attributes attributes = {});
Expr argument(Graph& graph, TensorType type);
Expr scalar(Graph& graph, double value, DType dtype = DType::Float32);
/// `value` in the type and shape of `like`.
Expr filled(Expr like, double value);
/// 0, 1, 2, ...
Expr iota(Graph& graph, Dim dim);

/// All but 0 is true.
Expr cast(Expr x, DType dtype);
/// For an op that needs floats. Unlike a `cast`, it may not round an integer: see `ConversionCheck`.
Expr to_float(Expr x);
/// Booleans become 0 and 1.
inline Expr to_number(Expr x) { return x.dtype() == DType::Bool ? cast(x, DType::Int32) : x; }

Expr reshape(Expr x, Dims dims);
/// With a new axis of size 1.
Expr expand(Expr x, int64_t axis);
/// Axis i of the result is axis `order[i]` of `x`.
Expr transpose(Expr x, const Sizes& order);
/// Whether both have their batch at the same axis, and `result` has every pair of their samples all the same. That is
/// a doubt: so it is for [batch] and [batch, 1], and not for [1, batch] and [batch, 1].
bool pairs_samples(const Dims& a, const Dims& b, const Dims& result);
/// The dimensions that both broadcast to.
Dims broadcast_dims(const Dims& a, const Dims& b);
/// Aligns the last axes, and stretches those of size 1.
Expr broadcast_to(Expr x, const Dims& dims);
Expr concat(const std::vector<Expr>& parts, int64_t axis);
Expr slice(Expr x, int64_t axis, int64_t start, int64_t stop);
/// An index that is negative or too large gives zero.
Expr take(Expr x, Expr indices, int64_t axis);
/// The table that a sparse gradient stands for.
Expr densify(Expr ids, Expr rows, int64_t table_rows);

/// A primitive of two operands, after promotion and broadcasting. Division and powers always give floats.
Expr binary(Op op, Expr a, Expr b);
inline Expr operator+(Expr a, Expr b) { return binary(Op::Add, a, b); }
inline Expr operator-(Expr a, Expr b) { return binary(Op::Sub, a, b); }
inline Expr operator*(Expr a, Expr b) { return binary(Op::Mul, a, b); }
inline Expr operator/(Expr a, Expr b) { return binary(Op::Div, a, b); }
inline Expr operator>(Expr a, Expr b) { return binary(Op::Greater, a, b); }
inline Expr operator>=(Expr a, Expr b) { return binary(Op::GreaterEqual, a, b); }
inline Expr equal(Expr a, Expr b) { return binary(Op::Equal, a, b); }
inline Expr maximum(Expr a, Expr b) { return binary(Op::Maximum, a, b); }
inline Expr minimum(Expr a, Expr b) { return binary(Op::Minimum, a, b); }
inline Expr pow(Expr a, Expr b) { return binary(Op::Pow, a, b); }
inline Expr operator-(Expr a) { return filled(to_number(a), 0) - a; }
// A number takes the type of the tensor beside it.
inline Expr operator+(Expr a, double b) { return a + filled(a, b); }
inline Expr operator-(Expr a, double b) { return a - filled(a, b); }
inline Expr operator*(Expr a, double b) { return a * filled(a, b); }

/// A primitive of one float.
inline Expr unary(Op op, Expr x) { return make_node(op, {to_float(x)}); }
inline Expr sqrt(Expr x) { return unary(Op::Sqrt, x); }
inline Expr exp(Expr x) { return unary(Op::Exp, x); }
inline Expr log(Expr x) { return unary(Op::Log, x); }

/// What is not chosen never shows, even where it is NaN.
Expr select(Expr condition, Expr yes, Expr no);
/// `x` where `condition` holds, and 0 elsewhere.
inline Expr where(Expr condition, Expr x) { return select(condition, x, filled(x, 0)); }
Expr logical_not(Expr x);
inline Expr logical_and(Expr a, Expr b) { return where(a, cast(b, DType::Bool)); }
/// 0 where the denominator is.
Expr ratio(Expr numerator, Expr denominator);

/// `axes` are sorted. The reduced axes are dropped.
Expr reduce(Op op, Expr x, const Sizes& axes);
/// The elements that a reduction over `axes` sees. Of a batch dimension, those are the real samples'.
Expr count_over(Expr x, const Sizes& axes);
Expr reduce_mean(Expr x, const Sizes& axes);
/// Undoes the dropping of `axes`, by repeating `x` along them.
Expr unreduce(Expr x, const Dims& dims, const Sizes& axes);

Expr einsum(Expr left, Expr right, attributes::Einsum labels);
/// As in NumPy: matrices in the last two axes, and the others broadcast. A vector is a row or a column.
Expr matmul(Expr a, Expr b);

}  // namespace shardwright
