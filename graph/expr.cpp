#include "graph/expr.h"

#include <algorithm>

#include "support/fail.h"

namespace shardwright {
namespace {

DType promote(DType a, DType b) {
  if (a == DType::Float32 || b == DType::Float32) return DType::Float32;
  return a == DType::Int64 || b == DType::Int64 ? DType::Int64 : a;
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& dim = result[skipped + i];
    if (dim == Dim{}) {
      dim = shorter[i];
    } else if (shorter[i] != dim && shorter[i] != Dim{}) {
      bad_input(
          "",
          "the shapes {} and {} do not broadcast; counted from the last axis, sizes must be equal or 1, and the batch "
          "only meets the batch, so reshape one of them",
          to_string(a), to_string(b));
    }
  }
  return result;
}

}  // namespace

std::vector<NodeId> ids_of(const std::vector<Expr>& exprs) {
  std::vector<NodeId> ids;
  ids.reserve(exprs.size());
  for (const Expr& expr : exprs) ids.push_back(expr.id);
  return ids;
}

Expr make_node(Op op, const std::vector<Expr>& inputs, Attributes attributes) {
  Graph* graph = inputs.front().graph;
  return {graph, graph->add(op, ids_of(inputs), std::move(attributes))};
}

Expr argument(Graph& graph, TensorType type) {
  return {&graph, graph.add(Op::Argument, {}, attributes::Typed{std::move(type)})};
}

Expr scalar(Graph& graph, double value) {
  return {&graph, graph.add(Op::Constant, {}, attributes::Constant{DType::Float32, value})};
}

Expr filled(Expr like, double value) {
  const NodeId constant = like.graph->add(Op::Constant, {}, attributes::Constant{like.type().dtype, value});
  return broadcast_to({like.graph, constant}, like.dims());
}

Expr cast(Expr x, DType dtype) {
  return x.type().dtype == dtype ? x : make_node(Op::Cast, {x}, attributes::Typed{{dtype, x.dims()}});
}

Expr reshape(Expr x, Dims dims) {
  return x.dims() == dims ? x : make_node(Op::Reshape, {x}, attributes::Typed{{x.type().dtype, std::move(dims)}});
}

Expr broadcast_to(Expr x, const Dims& dims) {
  const Dims from = x.dims();
  if (from == dims) return x;
  Dims kept;
  Sizes axes;
  for (size_t i = 0; i < from.size(); ++i) {
    const size_t axis = dims.size() - from.size() + i;
    if (from[i] != dims[axis]) continue;
    kept.push_back(from[i]);
    axes.push_back(static_cast<int64_t>(axis));
  }
  return make_node(Op::Broadcast, {reshape(x, kept)}, attributes::Broadcast{dims, axes});
}

Expr concat(const std::vector<Expr>& parts, int64_t axis) {
  DType dtype = parts.front().type().dtype;
  for (const Expr& part : parts) dtype = promote(dtype, part.type().dtype);
  std::vector<Expr> promoted;
  promoted.reserve(parts.size());
  for (const Expr& part : parts) promoted.push_back(cast(part, dtype));
  return make_node(Op::Concat, promoted, attributes::Axes{{axis}});
}

Expr binary(Op op, Expr a, Expr b) {
  const DType dtype = op == Op::Div ? DType::Float32 : promote(a.type().dtype, b.type().dtype);
  const Dims dims = broadcast_dims(a.dims(), b.dims());
  return make_node(op, {broadcast_to(cast(a, dtype), dims), broadcast_to(cast(b, dtype), dims)});
}

Expr where(Expr condition, Expr x) {
  return make_node(Op::Select, {broadcast_to(condition, x.dims()), x, filled(x, 0)});
}

Expr reduce(Op op, Expr x, const Sizes& axes) { return axes.empty() ? x : make_node(op, {x}, attributes::Axes{axes}); }

Expr reduce_mean(Expr x, const Sizes& axes) {
  const Dims dims = x.dims();
  const Expr sum = reduce(Op::ReduceSum, to_float(x), axes);
  double fixed = 1;
  for (const int64_t axis : axes)
    fixed *= static_cast<double>(dims[axis].is_batch() ? dims[axis].per_sample : dims[axis].size);
  Expr count = scalar(*x.graph, fixed);
  for (const int64_t axis : axes) {
    if (dims[axis].is_batch()) count = count * Expr{x.graph, x.graph->add(Op::SampleCount, {})};
  }
  return sum / count;
}

Expr unreduce(Expr x, const Dims& dims, const Sizes& axes) {
  Sizes kept = first_integers(std::ssize(dims));
  std::erase_if(kept, [&](int64_t axis) { return std::binary_search(axes.begin(), axes.end(), axis); });
  return make_node(Op::Broadcast, {x}, attributes::Broadcast{dims, kept});
}

Expr matmul(Expr x, Expr weight) {
  const int64_t rank = x.rank();
  Sizes result = first_integers(rank);
  result.back() = rank;
  return make_node(Op::Einsum, {x, weight}, attributes::Einsum{first_integers(rank), {rank - 1, rank}, result});
}

}  // namespace shardwright
