#include "parallel/lowering/primitives.h"

#include <algorithm>
#include <optional>

#include "support/fail.h"

namespace shardwright {
namespace {

std::optional<int64_t> position(const Sizes& labels, int64_t label) {
  const auto found = std::find(labels.begin(), labels.end(), label);
  return found == labels.end() ? std::nullopt : std::optional(found - labels.begin());
}

Value lower_einsum(const attributes::Einsum& einsum, Value left, Value right, bool bfloat16) {
  details::Dot axes{.bfloat16 = bfloat16};
  Sizes batch_labels, other_labels;
  for (int64_t i = 0; i < std::ssize(einsum.left); ++i) {
    const int64_t label = einsum.left[i];
    const std::optional<int64_t> in_right = position(einsum.right, label);
    if (!in_right) {
      other_labels.push_back(label);
    } else if (position(einsum.result, label)) {
      batch_labels.push_back(label);
      axes.left_batch.push_back(i);
      axes.right_batch.push_back(*in_right);
    } else {
      axes.left_inner.push_back(i);
      axes.right_inner.push_back(*in_right);
    }
  }
  Sizes labels = batch_labels;
  labels.insert(labels.end(), other_labels.begin(), other_labels.end());
  std::copy_if(einsum.right.begin(), einsum.right.end(), std::back_inserter(labels),
               [&](int64_t label) { return !position(einsum.left, label); });
  Sizes permutation;
  for (const int64_t label : einsum.result) permutation.push_back(*position(labels, label));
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

}  // namespace

Value lower_primitive(Builder& builder, const Node& node, const Values& operands, const Sizes& shape,
                      bool bfloat16_matmuls) {
  const Values& in = operands;
  switch (node.op) {
    case Op::Constant:
      return builder.scalar(node.type.dtype, node.get<attributes::Constant>().value);
    case Op::Add:
      return in[0] + in[1];
    case Op::Sub:
      return in[0] - in[1];
    case Op::Mul:
      return in[0] * in[1];
    case Op::Div:
      return in[0] / in[1];
    case Op::Sqrt:
      return sqrt(in[0]);
    case Op::Expm1:
      return elementwise(Opcode::Expm1, {in[0]});
    case Op::Relu:
      return maximum(in[0], 0);
    case Op::Sigmoid:
      return elementwise(Opcode::Logistic, {in[0]});
    case Op::Tanh:
      return elementwise(Opcode::Tanh, {in[0]});
    case Op::Softplus: {
      const Value tail = elementwise(Opcode::Log1p, {elementwise(Opcode::Exp, {-abs(in[0])})});
      return maximum(in[0], 0) + tail;
    }
    case Op::Equal:
      return equal(in[0], in[1]);
    case Op::Greater:
      return in[0] > in[1];
    case Op::Select:
      return select(in[0], in[1], in[2]);
    case Op::Cast:
      return convert(in[0], node.type.dtype);
    case Op::Broadcast:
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
    case Op::ReduceSum:
      return sum(in[0], node.get<attributes::Axes>().axes);
    case Op::ReduceMax:
      return reduce(in[0], Reduction::Max, node.get<attributes::Axes>().axes);
    case Op::Einsum:
      return lower_einsum(node.get<attributes::Einsum>(), in[0], in[1], bfloat16_matmuls);
    case Op::Argument:
    case Op::Table:
    case Op::SampleCount:
    case Op::Lookup:
    case Op::LookupGradient:
    case Op::LookupWeightGradient:
    case Op::MergeRows:
      break;
  }
  internal_error("no value for a node of " + node.scope);
}

Values lower_whole(Builder& builder, const Graph& graph, const std::vector<std::pair<NodeId, Value>>& arguments,
                   const std::vector<NodeId>& results) {
  NodeMap<Value> values(graph);
  for (const auto& [id, value] : arguments) values[id] = value;
  const auto values_of = [&](const std::vector<NodeId>& ids) {
    Values found;
    for (const NodeId id : ids) found.push_back(values[id]);
    return found;
  };
  for (const NodeId id : graph.needed_for(results)) {
    const Node& node = graph[id];
    if (values[id].builder == nullptr)
      values[id] = lower_primitive(builder, node, values_of(node.inputs), node.type.shape(), false);
  }
  return values_of(results);
}

}  // namespace shardwright
