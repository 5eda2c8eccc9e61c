#include "parallel/dense/primitives.h"

#include <algorithm>
#include <array>
#include <map>

#include "parallel/blocks/random.h"
#include "parallel/blocks/sorting.h"
#include "support/fail.h"

namespace shardwright {
namespace {

/// The primitives that are one instruction, on the same operands.
const std::map<Op, Opcode>& direct_opcodes() {
  using enum Opcode;
  static const std::map<Op, Opcode> kOpcodes = {
      {Op::Add, Add},         {Op::Sub, Subtract},    {Op::Mul, Multiply}, {Op::Div, Divide},       {Op::Pow, Power},
      {Op::Maximum, Maximum}, {Op::Minimum, Minimum}, {Op::Sqrt, Sqrt},    {Op::Exp, Exp},          {Op::Expm1, Expm1},
      {Op::Log, Log},         {Op::Log1p, Log1p},     {Op::Floor, Floor},  {Op::Sigmoid, Logistic}, {Op::Tanh, Tanh},
      {Op::Sin, Sine},        {Op::Cos, Cosine},      {Op::Equal, Equal},  {Op::Select, Select}};
  return kOpcodes;
}

Value lower_einsum(const attributes::Einsum& einsum, Value left, Value right, const Site& site) {
  details::Dot axes{.precision = site.matmuls, .rounds_result = site.rounds_result};
  Sizes batch_labels, other_labels;
  for (int64_t i = 0; i < std::ssize(einsum.left); ++i) {
    const int64_t label = einsum.left[i];
    if (!contains(einsum.right, label)) {
      other_labels.push_back(label);
    } else if (contains(einsum.result, label)) {
      batch_labels.push_back(label);
      axes.left_batch.push_back(i);
      axes.right_batch.push_back(position_in(einsum.right, label));
    } else {
      axes.left_inner.push_back(i);
      axes.right_inner.push_back(position_in(einsum.right, label));
    }
  }
  Sizes labels = batch_labels;
  labels.insert(labels.end(), other_labels.begin(), other_labels.end());
  std::copy_if(einsum.right.begin(), einsum.right.end(), std::back_inserter(labels),
               [&](int64_t label) { return !contains(einsum.left, label); });
  const Sizes permutation = collect(einsum.result, [&](int64_t label) { return position_in(labels, label); });
  return transpose(dot(left, right, std::move(axes)), permutation);
}

Value lower_pick(const Sizes& positions, Value x) {
  const int64_t last = x.rank() - 1;
  Sizes indices, present;
  for (const int64_t position : positions) {
    indices.push_back(std::max<int64_t>(position, 0));
    present.push_back(position >= 0 ? 1 : 0);
  }
  const Value picked = gather(x, x.builder->integers(indices), last);
  if (indices == positions) return picked;
  return select(broadcast(x.builder->integers(present, DType::Bool), picked.shape(), {last}), picked, 0);
}

/// StableHLO has no such op. This fit, from Numerical Recipes, has a relative error under 1.2e-7.
Value lower_erfc(Value x) {
  constexpr std::array kCoefficients = {-0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806,
                                        0.09678418,  0.37409196, 1.00002368,  -1.26551223};
  const Value t = 1 / (1 + 0.5 * abs(x));
  Value polynomial = x.builder->scalar(DType::Float32, 0.17087277);
  for (const double coefficient : kCoefficients) polynomial = polynomial * t + coefficient;
  const Value tail = t * elementwise(Opcode::Exp, {polynomial - x * x});
  const Value mirrored = 2 - tail;
  return select(x < 0, mirrored, tail);
}

Value lower_literal(Builder& builder, const attributes::Literal& literal) {
  const DType dtype = literal.type.dtype;
  const Value flat = dtype == DType::Float32 ? builder.floats(literal.values)
                                             : builder.integers({literal.values.begin(), literal.values.end()}, dtype);
  return reshape(flat, literal.type.shape());
}

Value lower_take(const attributes::Indexed& indexed, Value x, Value indices) {
  const Value taken = gather(x, indices, indexed.axis);
  Sizes axes = first_integers(indices.rank());
  for (int64_t& axis : axes) axis += indexed.axis;
  const Value not_negative = indices >= 0;
  const int64_t last = std::min(indexed.size - 1, indices.dtype() == DType::Int32 ? kInt32Max : kInt64Max);
  return select(broadcast(not_negative & (indices <= last), taken.shape(), axes), taken, 0);
}

/// A scatter works on the first axis, so the indexed one goes there and back.
Value lower_put(const attributes::Indexed& indexed, Value updates, Value indices, Sizes shape) {
  const auto to_front = [&](Sizes list, int64_t count) {
    std::rotate(list.begin(), list.begin() + indexed.axis, list.begin() + indexed.axis + count);
    return list;
  };
  const Sizes back = inverse_permutation(to_front(first_integers(std::ssize(shape)), 1));
  shape = to_front(shape, 1);
  const Value zeros = updates.builder->full({updates.dtype(), shape}, 0);
  shape[0] = -1;
  const Value rows = reshape(transpose(updates, to_front(first_integers(updates.rank()), indices.rank())), shape);
  return transpose(scatter_add(zeros, flatten(indices), rows), back);
}

Value lower_ranks(Value ids) {
  const SortedEntries sorted = sort_keys({ids}, false);
  return scatter(ids, sorted.order, sorted.rank, {.reduction = Reduction::Replace, .unique = true});
}

}  // namespace

Value lower_primitive(const Site& site, const Node& node, const Values& operands) {
  Builder& builder = site.builder;
  const Sizes& shape = site.shape;
  const Values& in = operands;
  const auto is_empty = [](Value x) { return x.type().elements() == 0; };
  if (node.op == Op::SetRows && is_empty(in[1])) return in[0];
  // What is made from nothing is empty, or a sum without terms.
  if (product(shape) == 0 || std::ranges::any_of(in, is_empty)) return builder.full({node.type.dtype, shape}, 0);

  if (direct_opcodes().contains(node.op)) return elementwise(direct_opcodes().at(node.op), {in.begin(), in.end()});
  switch (node.op) {
    case Op::Constant:
      return builder.shared_scalar(node.type.dtype, node.get<attributes::Constant>().value);
    case Op::Literal:
      return lower_literal(builder, node.get<attributes::Literal>());
    case Op::Iota:
      return site.positions(0);
    case Op::Random:
    case Op::RandomBelow: {
      const auto& random = node.get<attributes::Random>();
      const Value step = convert(in[0], DType::UInt32);
      const Halves seed = halves_of(builder, random.seed);
      const Halves name = halves_of(builder, random.name_hash);
      if (node.op == Op::RandomBelow)
        return random_integers(seed, name, in[1], node.type.shape(), site.positions, step);
      return random_tensor(seed, name, random.distribution, node.type.shape(), site.positions, step);
    }
    case Op::Erfc:
      return lower_erfc(in[0]);
    case Op::Relu:
      return maximum(in[0], 0);
    case Op::Softplus: {
      const Value tail = elementwise(Opcode::Log1p, {elementwise(Opcode::Exp, {-abs(in[0])})});
      return maximum(in[0], 0) + tail;
    }
    case Op::Greater:
      return in[0] > in[1];
    case Op::GreaterEqual:
      return in[0] >= in[1];
    case Op::StopGradient:
      return in[0];
    case Op::ByMode:
      return in[site.training ? 0 : 1];
    case Op::Cast:
      return convert(in[0], node.type.dtype);
    case Op::Broadcast:
      if (in[0].rank() == 0) return builder.shared_broadcast(in[0], shape);
      return broadcast(in[0], shape, node.get<attributes::Broadcast>().axes);
    case Op::Transpose:
      return transpose(in[0], inverse_permutation(node.get<attributes::Axes>().axes));
    case Op::Reshape:
      return reshape(in[0], shape);
    case Op::Concat:
      return concatenate(in, node.get<attributes::Axes>().axes[0]);
    case Op::Slice: {
      const auto& range = node.get<attributes::Slice>();
      return slice(in[0], range.axis, range.start, range.stop);
    }
    case Op::Pick:
      return lower_pick(node.get<attributes::Pick>().positions, in[0]);
    case Op::Take:
      return lower_take(node.get<attributes::Indexed>(), in[0], in[1]);
    case Op::Put:
      return lower_put(node.get<attributes::Indexed>(), in[0], in[1], shape);
    case Op::Ranks:
      return lower_ranks(in[0]);
    case Op::SetRows:
      return scatter(in[0], in[1], in[2], {Reduction::Replace});
    case Op::ReduceSum:
      return sum(in[0], node.get<attributes::Axes>().axes);
    case Op::ReduceMax:
      return reduce(in[0], Reduction::Max, node.get<attributes::Axes>().axes);
    case Op::Einsum:
      return lower_einsum(node.get<attributes::Einsum>(), in[0], in[1], site);
    default:
      internal_error("no value for a node of " + node.scope);
  }
}

}  // namespace shardwright
