#include "onnx_writer/translate.h"

#include <algorithm>

#include "graph/analysis/conversions.h"
#include "graph/ops/primitive.h"
#include "onnx_writer/primitives.h"
#include "onnx_writer/random.h"
#include "support/fail.h"

namespace shardwright::onnx {
namespace {

/// A tensor whose Broadcast has been put off, since ONNX's elementwise ops broadcast by themselves. A bias of [8] that
/// stands for [batch, 8] has the axes {1}.
struct Compact {
  Value value;  ///< It has the axes from the first of `axes` on, with the size 1 for those that are not among them.
  Sizes axes;
};

Dims only_axes(const Dims& dims, const Sizes& axes) {
  Dims kept(dims.size());
  for (const int64_t axis : axes) kept[axis] = dims[axis];
  return kept;
}

/// An index that is out of range reads a zero after the end.
Value take_or_zero(Value x, Value indices, int64_t axis, int64_t size) {
  indices = cast(indices, Element::Int64);
  return gather(pad(x, axis, 1), where((indices >= 0) & (indices < size), indices, size), axis);
}

class Translator {
 public:
  Translator(const Model& model, const Leaves& leaves, const Shapes& shapes)
      : model_(model), graph_(model.graph), leaves_(leaves), shapes_(shapes), values_(graph_), is_given_(graph_) {}

  void add(NodeId id) {
    const Node& node = graph_[id];
    shapes_.builder().set_label(node.scope);
    is_given_[id] = is_integer(node.type.dtype) &&
                    (node.op == Op::Argument ||
                     std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return is_given_[input]; }));
    if (node.op != Op::Table) values_[id] = compact(id);
  }

  Value whole(NodeId id) const {
    const Compact& own = values_[id];
    const TensorType& type = graph_[id].type;
    if (std::ssize(own.axes) == type.rank()) return own.value;
    return shapes_.expand(own.value, only_axes(type.dims, other_axes(type.rank(), own.axes)));
  }

 private:
  Compact compact(NodeId id) const {
    const Node& node = graph_[id];
    const auto is_empty = [&](NodeId each) { return graph_[each].type.elements() == 0; };
    // What is made from nothing is empty, or a sum without terms.
    if (is_empty(id) || std::ranges::any_of(node.inputs, is_empty))
      return {shapes_.builder().scalar(element_of(node.type.dtype), 0), {}};
    if (node.op == Op::StopGradient || node.op == Op::ByMode) return values_[node.inputs.back()];
    if (node.op == Op::Broadcast) return broadcast(node);
    if (family_of(node.op) != OpFamily::Elementwise) return {computed(id), first_integers(node.type.rank())};

    Values operands;
    Sizes axes;
    for (const NodeId input : node.inputs) {
      operands.push_back(values_[input].value);
      axes.insert(axes.end(), values_[input].axes.begin(), values_[input].axes.end());
    }
    sort_distinct(axes);
    if (must_be_exact(graph_, id) && is_given_[node.inputs[0]]) operands[0] = exactly_convertible(node, operands[0]);
    return {elementwise(node, operands), axes};
  }

  Compact broadcast(const Node& node) const {
    const Sizes& targets = node.get<attributes::Broadcast>().axes;
    ensure(std::ranges::is_sorted(targets), "a broadcast also transposes");
    const Compact& operand = values_[node.inputs[0]];
    const Sizes axes = collect(operand.axes, [&](int64_t axis) { return targets[axis]; });
    if (axes.empty() || node.type.rank() - axes[0] == std::ssize(targets) - operand.axes[0])
      return {operand.value, axes};
    const Dims dims = only_axes(node.type.dims, axes);
    return {shapes_.reshape(operand.value, {dims.begin() + axes[0], dims.end()}), axes};
  }

  /// Of a Take or a Pick whose positions are constants.
  Value take_listed(Value x, const std::vector<double>& positions, const Sizes& shape, int64_t axis,
                    int64_t size) const {
    const Value indices = shapes_.builder().constant(Element::Int64, shape, positions);
    const auto [least, most] = std::ranges::minmax(positions);
    return least >= 0 && most < static_cast<double>(size) ? gather(x, indices, axis)
                                                          : take_or_zero(x, indices, axis, size);
  }

  /// Rows that serve the whole batch are dealt out over the model's samples, however many the run has.
  Value put_for_all(const Node& node) const {
    ensure(node.get<attributes::Indexed>().takes_filler, "a prediction puts the rows of its samples");
    const Shapes planned(shapes_.builder(), std::nullopt);
    return put({graph_, node, planned, translate(model_, leaves_, planned, node.inputs), false});
  }

  Value computed(NodeId id) const {
    Builder& builder = shapes_.builder();
    const Node& node = graph_[id];
    const Element type = element_of(node.type.dtype);
    const Values in =
        collect(node.inputs, [&](NodeId input) { return graph_[input].op == Op::Table ? Value{} : whole(input); });
    const Site site{graph_, node, shapes_, in, model_.matmuls == Precision::Bfloat16};
    switch (node.op) {
      case Op::Argument:
        return leaves_.arguments.at(id);
      case Op::Constant:
        return builder.scalar(type, node.get<attributes::Constant>().value);
      case Op::Literal:
        return builder.constant(type, node.type.shape(), node.get<attributes::Literal>().values);
      case Op::Iota:
        return cast(shapes_.positions(node.type.dims[0]), type);
      case Op::Random:
        return random_floats(shapes_, node.get<attributes::Random>());
      case Op::RandomBelow:
        return random_below(shapes_, node.get<attributes::Random>(), in[1]);
      case Op::StepCount:
        return builder.scalar(type, 0);
      case Op::SampleCount:
        return cast(shapes_.size_of({model_.batch, 1}), type);
      case Op::Transpose:
        return transpose(in[0], inverse_permutation(node.get<attributes::Axes>().axes));
      case Op::Reshape:
        return shapes_.reshape(in[0], node.type.dims);
      case Op::Concat:
        return concat(in, node.get<attributes::Axes>().axes[0]);
      case Op::Slice: {
        const auto& range = node.get<attributes::Slice>();
        return slice(in[0], range.axis, range.start, range.stop);
      }
      case Op::Pick: {
        const Sizes& positions = node.get<attributes::Pick>().positions;
        return take_listed(in[0], {positions.begin(), positions.end()}, {std::ssize(positions)}, node.type.rank() - 1,
                           site.dims_of(0).back().size);
      }
      case Op::Take: {
        const auto& indexed = node.get<attributes::Indexed>();
        const Node& indices = graph_[node.inputs[1]];
        ensure(!site.dims_of(0)[indexed.axis].is_batch(), "a prediction indexes the batch");
        if (indices.op != Op::Literal) return take_or_zero(in[0], in[1], indexed.axis, indexed.size);
        return take_listed(in[0], indices.get<attributes::Literal>().values, indices.type.shape(), indexed.axis,
                           indexed.size);
      }
      case Op::Put:
        return put_for_all(node);
      case Op::ReduceSum:
        return reduce_sum(site);
      case Op::ReduceMax:
        return reduce_max(site);
      case Op::Einsum:
        return model_.bfloat16_activations && node.type.has_batch() ? nearest_bfloat16(einsum(site)) : einsum(site);
      case Op::Lookup:
        return look_up(site, leaves_.tables.at(node.get<attributes::Lookup>().table));
      case Op::LiveRows:
      case Op::TopRows:
      case Op::LogSumRows:
        return scanned(site);
      default:
        internal_error(fmt::format("ONNX has no formula for the primitive {}", primitive(node.op).name));
    }
  }

  Value scanned(const Site& site) const {
    const int64_t table = site.node.get<attributes::Scan>().table;
    const auto [first, stop] = live_rows(model_, table, leaves_.filled);
    if (site.node.op == Op::LiveRows) return cast(shapes_.builder().integers({first, stop}), Element::Int32);
    return (site.node.op == Op::TopRows ? top_rows : log_sum_rows)(site, leaves_.tables.at(table), first, stop);
  }

  const Model& model_;
  const Graph& graph_;
  const Leaves& leaves_;
  const Shapes& shapes_;
  NodeMap<Compact> values_;
  NodeMap<bool> is_given_;  ///< Whether it has integers that come from an input, and so may be of any size.
};

}  // namespace

Values translate(const Model& model, const Leaves& leaves, const Shapes& shapes, const std::vector<NodeId>& results) {
  Translator translator(model, leaves, shapes);
  for (const NodeId id : model.graph.needed_for(results)) translator.add(id);
  return collect(results, [&](NodeId id) { return translator.whole(id); });
}

}  // namespace shardwright::onnx
