// Primitives that read or add at indices that are data. Each is the other's gradient.

#include "graph/ops/primitive.h"

namespace shardwright {
namespace {

/// The axes before the indexed one, of the indices, and after, are numbered in that order.
struct Labels {
  Sizes indexed;
  Sizes indices;
  Sizes taken;
};

Labels labels_of(int64_t axis, int64_t index_rank, int64_t taken_rank) {
  const Sizes all = first_integers(taken_rank);
  Labels labels{all, {all.begin() + axis, all.begin() + axis + index_rank}, all};
  const auto first = labels.indexed.begin() + axis;
  labels.indexed.insert(labels.indexed.erase(first, first + index_rank), Factors::kWhole);
  return labels;
}

/// Calls `visit(offset in the taken tensor, offset in the indexed one)` wherever the index is in range.
template <typename Visit>
void for_each_pair(const Evaluation& evaluation, const Node& node, const Sizes& indexed, Visit visit) {
  const auto [axis, size, takes_filler] = node.get<attributes::Indexed>();
  const std::vector<double>& indices = evaluation[node.inputs[1]].values;
  const int64_t outer = product({indexed.begin(), indexed.begin() + axis});
  const int64_t inner = product({indexed.begin() + axis + 1, indexed.end()});
  for (int64_t block = 0; block < outer * std::ssize(indices); ++block) {
    const double index = indices[block % indices.size()];
    if (index < 0 || index >= static_cast<double>(size)) continue;
    const int64_t start = (block / std::ssize(indices) * size + static_cast<int64_t>(index)) * inner;
    for (int64_t i = 0; i < inner; ++i) visit(block * inner + i, start + i);
  }
}

Primitive take_primitive() {
  return {
      .op = Op::Take,
      .name = "take",
      .infer =
          [](const Graph& graph, const Node& node) {
            TensorType type = graph[node.inputs[0]].type;
            const Dims& inserted = graph[node.inputs[1]].type.dims;
            const auto axis = type.dims.erase(type.dims.begin() + node.get<attributes::Indexed>().axis);
            type.dims.insert(axis, inserted.begin(), inserted.end());
            return type;
          },
      .factors =
          [](const Graph& graph, const Node& node) {
            const Labels labels =
                labels_of(node.get<attributes::Indexed>().axis, graph[node.inputs[1]].type.rank(), node.type.rank());
            return Factors{{labels.indexed, labels.indices}, labels.taken};
          },
      .gradient =
          [](Expr y, Expr g) {
            return Cotangents{make_node(Op::Put, {g, y.input(1)}, y.get<attributes::Indexed>()), std::nullopt};
          },
      .evaluate =
          [](const Evaluation& evaluation, const Node& node) {
            const std::vector<double>& source = evaluation[node.inputs[0]].values;
            Array result{std::vector<double>(node.type.elements())};
            for_each_pair(evaluation, node, evaluation.graph()[node.inputs[0]].type.shape(),
                          [&](int64_t taken, int64_t indexed) { result.values[taken] = source[indexed]; });
            return result;
          },
  };
}

Labels put_labels(const Graph& graph, const Node& node) {
  return labels_of(node.get<attributes::Indexed>().axis, graph[node.inputs[1]].type.rank(),
                   graph[node.inputs[0]].type.rank());
}

Primitive put_primitive() {
  return {
      .op = Op::Put,
      .name = "put",
      .infer =
          [](const Graph& graph, const Node& node) {
            const auto [axis, size, takes_filler] = node.get<attributes::Indexed>();
            TensorType type = graph[node.inputs[0]].type;
            const auto first = type.dims.begin() + axis;
            type.dims.insert(type.dims.erase(first, first + graph[node.inputs[1]].type.rank()), {.size = size});
            return type;
          },
      .factors =
          [](const Graph& graph, const Node& node) {
            const Labels labels = put_labels(graph, node);
            return Factors{{labels.taken, labels.indices}, labels.indexed};
          },
      .gradient =
          [](Expr y, Expr g) {
            return Cotangents{take(g, y.input(1), y.get<attributes::Indexed>().axis), std::nullopt};
          },
      .evaluate =
          [](const Evaluation& evaluation, const Node& node) {
            const Sizes masked =
                node.get<attributes::Indexed>().takes_filler ? Sizes{} : put_labels(evaluation.graph(), node).indices;
            const std::vector<double> source = real_samples(evaluation, node.inputs[0], masked, 0);
            Array result{std::vector<double>(node.type.elements())};
            for_each_pair(evaluation, node, node.type.shape(),
                          [&](int64_t taken, int64_t indexed) { result.values[indexed] += source[taken]; });
            return result;
          },
  };
}

}  // namespace

std::vector<Primitive> indexing_primitives() { return {take_primitive(), put_primitive()}; }

}  // namespace shardwright
