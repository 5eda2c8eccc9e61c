#include "parallel/dense/tensors.h"

#include <algorithm>

#include "graph/ops/primitive.h"
#include "parallel/blocks/bfloat16.h"
#include "parallel/dense/primitives.h"

namespace shardwright {
namespace {

/// The elements of a sample under one position of `axis`, if each position is one run of the sample's columns.
std::optional<int64_t> columns_per_position(const TensorType& type, int64_t axis) {
  const int64_t per_position = type.sample_elements() / type.dims[axis].size;
  const Sizes shape = type.shape();
  return per_position == product(Sizes(shape.begin() + axis + 1, shape.end())) ? std::optional(per_position)
                                                                               : std::nullopt;
}

/// The batch axes of an operand that the node reduces over.
Sizes reduced_batch_axes(const Graph& graph, const Node& node, size_t operand) {
  const bool puts_samples = node.op == Op::Put && !node.get<attributes::Indexed>().takes_filler;
  if (family_of(node.op) != OpFamily::Contraction && !puts_samples) return {};
  const Factors factors = factors_of(graph, node);
  const TensorType& type = graph[node.inputs[operand]].type;
  Sizes axes = first_integers(type.rank());
  std::erase_if(axes, [&](int64_t axis) {
    return !type.dims[axis].is_batch() || contains(factors.result, factors.operands[operand][axis]);
  });
  return axes;
}

}  // namespace

TensorLowering::TensorLowering(const LoweringContext& context, const DeviceData& device,
                               const NodeMap<Strategy>& strategies, Value samples, const std::vector<NodeId>& nodes,
                               Mode mode)
    : context_(context), device_(device), strategies_(strategies), samples_(samples), mode_(mode) {
  for (const NodeId id : nodes) {
    const Node& node = graph()[id];
    for (size_t i = 0; i < node.inputs.size() && node.op != Op::ReduceMax; ++i) {
      if (Sizes axes = reduced_batch_axes(graph(), node, i); !axes.empty())
        summed_axes_[node.inputs[i]] = std::move(axes);
    }
  }
}

void TensorLowering::keep(NodeId id, Tensor made) {
  tensors_[id] = std::move(made);
  const std::optional<Sharding>& held = strategies_[id].held;
  if (!held) return;
  const Value moved = value(id, *held);
  tensors_[id] = {.sharding = *held, .value = moved, .zeroed_axes = tensors_[id].zeroed_axes};
}

void TensorLowering::bind(NodeId id, Value value) { keep(id, {.sharding = shard(id).made, .value = value}); }

void TensorLowering::bind(NodeId id, Columns columns) {
  keep(id, {.sharding = by_sample(id), .columns = std::move(columns)});
}

Value TensorLowering::move(Value x, const ReshardStep& step) const {
  switch (step.kind) {
    case ReshardStep::Kind::AllReduce:
      return all_reduce(x, Reduction::Sum, step.axes);
    case ReshardStep::Kind::ReduceScatter:
      return reduce_scatter(x, step.split, step.axes);
    case ReshardStep::Kind::AllGather:
      return all_gather(x, step.joined, step.axes);
    case ReshardStep::Kind::AllToAll:
      return all_to_all(x, step.split, step.joined, step.axes);
    case ReshardStep::Kind::KeepOne:
      return select(equal(device_.part(step.axes), 0), x, 0);
    case ReshardStep::Kind::Slice:
      break;
  }
  const int64_t size = x.size(step.split) / context_.plan.mesh.size(step.axes);
  return dynamic_slice(x, step.split, device_.part(step.axes) * size, size);
}

Value TensorLowering::value(NodeId id, const Sharding& wanted) {
  const TensorType& type = graph()[id].type;
  if (type.elements() == 0) return builder_.full({type.dtype, shape_of(type, wanted)}, 0);
  Tensor& tensor = tensors_[id];
  if (!tensor.value) tensor.value = reshape(tensor.columns->materialize(), shape_of(type, tensor.sharding));
  if (wanted == tensor.sharding) return *tensor.value;
  const auto [found, is_new] = tensor.resharded.emplace(wanted, *tensor.value);
  if (!is_new) return found->second;
  const Cause cause = builder_.cause();
  builder_.set_cause(cause_of(context_.step, id));
  for (const ReshardStep& step : resharder_.path(type, tensor.sharding, wanted).steps)
    found->second = move(found->second, step);
  builder_.set_cause(cause);
  return found->second;
}

Value TensorLowering::at_hand(NodeId id) {
  for (const auto& [sharding, moved] : tensors_[id].resharded) {
    if (sharding.pending.empty()) return moved;
  }
  return value(id, tensors_[id].sharding);
}

Value TensorLowering::either(Value condition, NodeId yes, NodeId no, const Sharding& wanted) {
  if (yes == no) return value(no, wanted);
  builder_.set_cause(cause_of(context_.step, yes));
  // Choosing among the shards lets the reshard write straight to its result.
  Tensor& made = tensors_[yes];
  if (!made.resharded.empty() || !made.sharding.pending.empty() || !tensors_[no].resharded.contains(made.sharding)) {
    const Value moved = value(yes, wanted);
    return select(condition, moved, value(no, wanted));
  }
  made.value = select(condition, *made.value, value(no, made.sharding));
  return value(yes, wanted);
}

Columns TensorLowering::columns(NodeId id) {
  std::optional<Columns>& columns = tensors_[id].columns;
  if (!columns) columns = Columns(reshape(value(id, by_sample(id)), {local_batch(), -1}));
  return *columns;
}

Value TensorLowering::side_by_side(const std::vector<NodeId>& ids) {
  std::vector<std::vector<NodeId>> terms;
  size_t most_terms = 0;
  int64_t widest = 0;
  for (const NodeId id : ids) {
    std::vector<NodeId>& own = terms.emplace_back();
    NodeId rest = id;
    const auto has_operands = [&] { return has(graph()[rest].inputs[0]) && has(graph()[rest].inputs[1]); };
    for (; graph()[rest].op == Op::Add && has_operands() && !strategies_[rest].held &&
           shard(rest).made == by_sample(rest);
         rest = graph()[rest].inputs[0])
      own.push_back(graph()[rest].inputs[1]);
    own.push_back(rest);
    most_terms = std::max(most_terms, own.size());
    widest = std::max(widest, graph()[id].type.sample_elements());
  }
  const Columns zeros(builder_.zeros({local_batch(), widest}));
  std::optional<Value> total;
  for (size_t term = most_terms; term-- > 0;) {
    Columns joined;
    for (size_t i = 0; i < ids.size(); ++i) {
      joined.append(term < terms[i].size() ? columns(terms[i][term])
                                           : zeros.slice(0, graph()[ids[i]].type.sample_elements()));
    }
    total = total ? *total + joined.materialize() : joined.materialize();
  }
  return *total;
}

/// The node as a list of columns, if it only cuts, joins or renames the columns of each sample.
std::optional<Columns> TensorLowering::as_columns(NodeId id, const NodeSharding& shardings) {
  const Node& node = graph()[id];
  if (node.op != Op::Reshape && node.op != Op::Concat && node.op != Op::Slice) return std::nullopt;
  const TensorType& first = graph()[node.inputs[0]].type;
  if (!node.type.is_by_sample() || !first.is_by_sample() || shardings.made != by_sample(id)) return std::nullopt;
  if (node.op == Op::Reshape) return tensors_[node.inputs[0]].columns;
  if (node.op == Op::Slice) {
    const auto& range = node.get<attributes::Slice>();
    const std::optional<int64_t> unit = columns_per_position(first, range.axis);
    if (!unit) return std::nullopt;
    return columns(node.inputs[0]).slice(range.start * *unit, (range.stop - range.start) * *unit);
  }
  if (!columns_per_position(node.type, node.get<attributes::Axes>().axes[0])) return std::nullopt;
  Columns joined;
  for (const NodeId input : node.inputs) joined.append(columns(input));
  return joined;
}

Value TensorLowering::hide_filler_samples(Value value, const TensorType& type, const Sharding& sharding,
                                          const Sizes& axes, Reduction reduction) const {
  for (const int64_t axis : axes) {
    const Value own = positions({value.size(axis)}, 0, type.dims[axis], sharding.dims[axis]);
    const Value real = broadcast(own < samples_ * type.dims[axis].per_sample, value.shape(), {axis});
    value = select(real, value, identity_of(builder_, reduction, type.dtype));
  }
  return value;
}

void TensorLowering::lower(NodeId id) {
  const Node& node = graph()[id];
  builder_.set_cause(is_again_ ? Cause::gradient_of(node.scope) : cause_of(context_.step, id));
  if (node.op == Op::SampleCount) {
    bind(id, convert(samples_, DType::Float32));
    return;
  }
  const NodeSharding shardings = shard(id);
  if (std::optional<Columns> columns = as_columns(id, shardings)) {
    bind(id, std::move(*columns));
    return;
  }
  Values operands;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const NodeId input = node.inputs[i];
    const Reduction reduction = node.op == Op::ReduceMax ? Reduction::Max : Reduction::Sum;
    Sizes axes = reduced_batch_axes(graph(), node, i);
    if (reduction == Reduction::Sum && tensors_[input].zeroed_axes == axes) axes.clear();
    operands.push_back(hide_filler_samples(value(input, shardings.operands[i]), graph()[input].type,
                                           shardings.operands[i], axes, reduction));
  }
  const Sizes shape = shape_of(node.type, shardings.made);
  const auto along = [&](int64_t axis) {
    return positions(shape, axis, node.type.dims[axis], shardings.made.dims[axis]);
  };
  const bool rounds = context_.model.bfloat16_activations && node.op == Op::Einsum && node.type.has_batch();
  const Sizes& pending = shardings.made.pending;
  const Site site{builder_, shape, along, mode_ == Mode::Train, context_.model.matmuls, rounds && pending.empty()};
  Value result = all_reduce(lower_primitive(site, node, operands), Reduction::Max, shardings.maximum_axes);
  if (rounds && !pending.empty()) {
    // Only the whole sum may be rounded, or the result would depend on the plan. One device then has it as its term.
    const Value total = as_floats(narrow_to_bfloat16(all_reduce(result, Reduction::Sum, pending)));
    result = select(equal(element(device_.global_positions({1}, 0, pending), 0), 0), total, 0);
  }
  const bool is_gradient = static_cast<size_t>(id) >= context_.model.graph.size();
  const bool sums_samples = !node.inputs.empty() && !reduced_batch_axes(graph(), node, 0).empty();
  if (is_gradient && sums_samples && result.type().elements() > 0) sums_.push_back(result);
  keep(id, {.sharding = shardings.made,
            .value = hide_filler_samples(result, node.type, shardings.made, summed_axes_[id], Reduction::Sum),
            .zeroed_axes = summed_axes_[id]});
}

}  // namespace shardwright
