#include "graph/ops/primitive.h"

#include <algorithm>

#include "support/fail.h"

namespace shardwright {
namespace {

std::vector<Primitive> make_table() {
  std::vector<Primitive> table;
  using enum OpFamily;
  for (const auto& [family, list] : {std::pair(Leaf, &leaf_primitives),
                                     {Elementwise, elementwise_primitives},
                                     {Movement, movement_primitives},
                                     {Indexing, indexing_primitives},
                                     {Contraction, contraction_primitives},
                                     {Lookup, lookup_primitives},
                                     {Scan, scan_primitives},
                                     {Rows, row_primitives}}) {
    for (Primitive& entry : list()) table.emplace_back(std::move(entry)).family = family;
  }
  std::sort(table.begin(), table.end(), [](const Primitive& a, const Primitive& b) { return a.op < b.op; });
  for (size_t i = 0; i < table.size(); ++i) ensure(table[i].op == static_cast<Op>(i), "the op table has a gap");
  return table;
}

}  // namespace

const std::vector<Primitive>& primitives() {
  static const std::vector<Primitive> kTable = make_table();
  return kTable;
}

const Primitive& primitive(Op op) { return primitives().at(static_cast<size_t>(op)); }

std::vector<double> real_samples(const Evaluation& evaluation, NodeId operand, const Sizes& axes, double fill) {
  const TensorType& type = evaluation.graph()[operand].type;
  std::vector<double> values = evaluation[operand].values;
  for (const int64_t axis : axes) {
    if (!type.dims[axis].is_batch()) continue;
    const Sizes position = offsets_along(type.shape(), {axis});
    for (size_t i = 0; i < values.size(); ++i) {
      if (position[i] / type.dims[axis].per_sample >= evaluation.samples()) values[i] = fill;
    }
  }
  return values;
}

Factors whole_factors(const Graph& graph, const Node& node) {
  Factors factors{{}, Sizes(node.type.rank(), Factors::kWhole)};
  for (const NodeId input : node.inputs) factors.operands.emplace_back(graph[input].type.rank(), Factors::kWhole);
  return factors;
}

Factors sample_factors(const Graph& graph, const Node& node) {
  const auto labels = [](const TensorType& type) {
    Sizes result(type.rank(), Factors::kWhole);
    if (type.has_batch_first()) result[0] = 0;
    return result;
  };
  Factors factors{{}, labels(node.type)};
  for (const NodeId input : node.inputs) factors.operands.push_back(labels(graph[input].type));
  return factors;
}

TensorType declared_type(const Graph& /*graph*/, const Node& node) { return node.get<attributes::Typed>().type; }

Factors aligned_factors(const Graph& /*graph*/, const Node& node) {
  const Sizes labels = first_integers(node.type.rank());
  return {std::vector<Sizes>(node.inputs.size(), labels), labels};
}

}  // namespace shardwright
