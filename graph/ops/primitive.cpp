#include "graph/ops/primitive.h"

#include <algorithm>

#include "support/fail.h"

namespace shardwright {
namespace {

std::vector<Primitive> make_table() {
  std::vector<Primitive> table;
  for (const auto family :
       {leaf_primitives, elementwise_primitives, movement_primitives, contraction_primitives, lookup_primitives}) {
    for (Primitive& entry : family()) table.push_back(std::move(entry));
  }
  std::sort(table.begin(), table.end(), [](const Primitive& a, const Primitive& b) { return a.op < b.op; });
  for (size_t i = 0; i < table.size(); ++i) ensure(table[i].op == static_cast<Op>(i), "the op table has a gap");
  return table;
}

}  // namespace

const Primitive& primitive(Op op) {
  static const std::vector<Primitive> kTable = make_table();
  return kTable.at(static_cast<size_t>(op));
}

TensorType declared_type(const Graph& /*graph*/, const Node& node) { return node.get<attributes::Typed>().type; }

Factors aligned_factors(const Graph& /*graph*/, const Node& node) {
  const Sizes labels = first_integers(node.type.rank());
  return {std::vector<Sizes>(node.inputs.size(), labels), labels};
}

}  // namespace shardwright
