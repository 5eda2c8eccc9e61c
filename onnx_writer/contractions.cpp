#include <cmath>

#include "onnx_writer/primitives.h"

namespace shardwright::onnx {
namespace {

/// ONNX Runtime adds integers as doubles, and stops at the ends of their type. So they are added in pieces of 22 bits,
/// of which a double holds the sum of 2^31.
Value integer_sum(Value x, const Sizes& axes) {
  constexpr double kBase = 1 << 22;
  Value rest = cast(x, Element::Int64), total = x.builder->scalar(Element::Int64, 0);
  double unit = 1;
  for (int piece = x.type() == Element::Int32 ? 1 : 2; piece > 0; --piece, unit *= kBase) {
    const Value low = rest & (kBase - 1);
    total = total + reduce("ReduceSum", low, axes) * unit;
    rest = (rest - low) / kBase;
  }
  return cast(total + reduce("ReduceSum", rest, axes) * unit, x.type());
}

Sizes in_turn(std::initializer_list<Sizes> lists) {
  Sizes all;
  for (const Sizes& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// Puts the axes, which have `labels`, into the order of `wanted`.
Value arranged(Value x, const Sizes& labels, const Sizes& wanted) {
  return transpose(x, collect(wanted, [&](int64_t label) { return position_in(labels, label); }));
}

}  // namespace

Value reduce_sum(const Site& site) {
  const Sizes& axes = site.node.get<attributes::Axes>().axes;
  const Node& operand = site.graph[site.node.inputs[0]];
  const bool counts = operand.op == Op::Cast && site.graph[operand.inputs[0]].type.dtype == DType::Bool;
  const Value x = site.operands[0];
  return x.type() == Element::Float || counts ? reduce("ReduceSum", x, axes) : integer_sum(x, axes);
}

Value reduce_max(const Site& site) {
  const Sizes& axes = site.node.get<attributes::Axes>().axes;
  const Value x = site.operands[0], largest = reduce("ReduceMax", x, axes);
  // ReduceMax may pass over a NaN. A sum of magnitudes is NaN just if one of them is.
  return x.type() == Element::Float ? where(is_nan(reduce("ReduceL1", x, axes)), NAN, largest) : largest;
}

/// It is a MatMul, which runtimes have tuned far more than their Einsum.
Value einsum(const Site& site) {
  const auto& labels = site.node.get<attributes::Einsum>();
  std::map<int64_t, Dim> dims;
  for (size_t i = 0; i < labels.left.size(); ++i) dims[labels.left[i]] = site.dims_of(0)[i];
  for (size_t i = 0; i < labels.right.size(); ++i) dims[labels.right[i]] = site.dims_of(1)[i];
  const auto dims_of = [&](const Sizes& some) { return collect(some, [&](int64_t label) { return dims.at(label); }); };
  Sizes shared, rows, columns, inner = labels.left;
  for (const int64_t label : labels.result) {
    (!contains(labels.right, label) ? rows : (contains(labels.left, label) ? shared : columns)).push_back(label);
    std::erase(inner, label);
  }

  Value left = arranged(site.factor(site.operands[0]), labels.left, in_turn({shared, rows, inner}));
  Value right = arranged(site.factor(site.operands[1]), labels.right, in_turn({shared, inner, columns}));
  if (rows.empty() && columns.empty()) {
    const Sizes summed = other_axes(std::ssize(labels.left), first_integers(std::ssize(shared)));
    return summed.empty() ? left * right : reduce("ReduceSum", left * right, summed);
  }
  const auto as_matrices = [&](Value x, const Sizes& first, const Sizes& second) {
    if (first.size() == 1 && second.size() == 1) return x;
    std::vector<Dims> groups = collect(shared, [&](int64_t label) { return dims_of({label}); });
    groups.insert(groups.end(), {dims_of(first), dims_of(second)});
    return site.shapes.merge(x, groups);
  };
  const Sizes order = in_turn({shared, rows, columns});
  Value result = call("MatMul", {as_matrices(left, rows, inner), as_matrices(right, inner, columns)});
  if (rows.size() != 1 || columns.size() != 1) result = site.shapes.reshape(result, dims_of(order));
  return arranged(result, order, labels.result);
}

}  // namespace shardwright::onnx
