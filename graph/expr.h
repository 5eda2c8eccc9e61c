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
  int64_t rank() const { return (*graph)[id].type.rank(); }
  Expr input(size_t index) const { return {graph, (*graph)[id].inputs[index]}; }
  template <typename T>
  T get() const {
    return (*graph)[id].get<T>();
  }
};

std::vector<NodeId> ids_of(const std::vector<Expr>& exprs);

Expr make_node(Op op, const std::vector<Expr>& inputs, Attributes attributes = {});
Expr argument(Graph& graph, TensorType type);
Expr scalar(Graph& graph, double value);
/// `value` in the type and shape of `like`.
Expr filled(Expr like, double value);

Expr cast(Expr x, DType dtype);
inline Expr to_float(Expr x) { return cast(x, DType::Float32); }
Expr reshape(Expr x, Dims dims);
/// Aligns the last axes, and stretches those of size 1.
Expr broadcast_to(Expr x, const Dims& dims);
Expr concat(const std::vector<Expr>& parts, int64_t axis);

/// A primitive of two operands, after promotion and broadcasting. Division always gives floats.
Expr binary(Op op, Expr a, Expr b);
inline Expr operator+(Expr a, Expr b) { return binary(Op::Add, a, b); }
inline Expr operator-(Expr a, Expr b) { return binary(Op::Sub, a, b); }
inline Expr operator*(Expr a, Expr b) { return binary(Op::Mul, a, b); }
inline Expr operator/(Expr a, Expr b) { return binary(Op::Div, a, b); }
inline Expr operator-(Expr a) { return filled(a, 0) - a; }
inline Expr sqrt(Expr x) { return make_node(Op::Sqrt, {x}); }
/// `x` where `condition` holds, and 0 elsewhere, even where `x` is NaN.
Expr where(Expr condition, Expr x);

/// `axes` are sorted. The reduced axes are dropped.
Expr reduce(Op op, Expr x, const Sizes& axes);
/// Over a batch dimension, the divisor is the number of real samples.
Expr reduce_mean(Expr x, const Sizes& axes);
/// Undoes the dropping of `axes`, by repeating `x` along them.
Expr unreduce(Expr x, const Dims& dims, const Sizes& axes);

/// [..., in] by [in, out].
Expr matmul(Expr x, Expr weight);

}  // namespace shardwright
