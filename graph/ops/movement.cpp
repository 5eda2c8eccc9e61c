// Primitives that move elements about without computing.

#include <algorithm>

#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {
namespace {

/// The number of elements spanned by the axes from `first` up to, but not including, `last`.
int64_t span(const TensorType& type, int64_t first, int64_t last) {
  const Sizes shape = type.shape();
  return product(Sizes(shape.begin() + first, shape.begin() + last));
}

Factors aligned_except(const Graph& graph, const Node& node, int64_t axis) {
  Factors factors = aligned_factors(graph, node);
  for (Sizes& operand : factors.operands) operand[axis] = Factors::kWhole;
  factors.result[axis] = Factors::kWhole;
  return factors;
}

/// The result in which axis i of the operand is axis `axes[i]`.
Array spread(const Evaluation& evaluation, const Node& node, const Sizes& axes) {
  const std::vector<double>& source = evaluation[node.inputs[0]].values;
  return {collect(offsets_along(node.type.shape(), axes), [&](int64_t offset) { return source[offset]; })};
}

Primitive broadcast_primitive() {
  return {
      .op = Op::Broadcast,
      .name = "broadcast",
      .infer =
          [](const Graph& graph, const Node& node) {
            return TensorType{graph[node.inputs[0]].type.dtype, node.get<attributes::Broadcast>().dims};
          },
      .factors =
          [](const Graph&, const Node& node) {
            return Factors{{node.get<attributes::Broadcast>().axes}, first_integers(node.type.rank())};
          },
      .gradient =
          [](Expr y, Expr g) {
            return Cotangents{reduce(Op::ReduceSum, g, other_axes(y.rank(), y.get<attributes::Broadcast>().axes))};
          },
      .evaluate = [](const Evaluation& evaluation,
                     const Node& node) { return spread(evaluation, node, node.get<attributes::Broadcast>().axes); },
  };
}

Primitive transpose_primitive() {
  return {
      .op = Op::Transpose,
      .name = "transpose",
      .infer =
          [](const Graph& graph, const Node& node) {
            TensorType type = graph[node.inputs[0]].type;
            for (int64_t i = 0; i < type.rank(); ++i)
              type.dims[node.get<attributes::Axes>().axes[i]] = graph[node.inputs[0]].type.dims[i];
            return type;
          },
      .factors =
          [](const Graph&, const Node& node) {
            return Factors{{node.get<attributes::Axes>().axes}, first_integers(node.type.rank())};
          },
      .linear = true,
      .gradient =
          [](Expr y, Expr g) {
            return Cotangents{
                make_node(Op::Transpose, {g}, attributes::Axes{inverse_permutation(y.get<attributes::Axes>().axes)})};
          },
      .evaluate = [](const Evaluation& evaluation,
                     const Node& node) { return spread(evaluation, node, node.get<attributes::Axes>().axes); },
  };
}

/// Two dimensions go together if as many elements come before each, and both or neither are the batch.
/// Splitting [F, D] by F is then splitting [F · D].
Factors reshape_factors(const Graph& graph, const Node& node) {
  const TensorType& from = graph[node.inputs[0]].type;
  const TensorType& to = node.type;
  Factors factors{{Sizes(from.rank(), Factors::kWhole)}, Sizes(to.rank(), Factors::kWhole)};
  for (int64_t i = 0; i < from.rank(); ++i) {
    for (int64_t j = 0; j < to.rank(); ++j) {
      const Dim& before = from.dims[i];
      const Dim& after = to.dims[j];
      const bool alike = before.is_batch() ? after.is_batch() : !after.is_batch() && before.size > 1 && after.size > 1;
      if (!alike || factors.result[j] != Factors::kWhole || span(from, 0, i) != span(to, 0, j)) continue;
      factors.operands[0][i] = factors.result[j] = j;
      break;
    }
  }
  return factors;
}

Primitive reshape_primitive() {
  return {
      .op = Op::Reshape,
      .name = "reshape",
      .infer = declared_type,
      .factors = reshape_factors,
      .linear = true,
      .gradient = [](Expr y, Expr g) { return Cotangents{reshape(g, y.input(0).dims())}; },
      .evaluate = [](const Evaluation& evaluation, const Node& node) { return evaluation[node.inputs[0]]; },
  };
}

int64_t concat_axis(const Node& node) { return node.get<attributes::Axes>().axes[0]; }

TensorType concat_type(const Graph& graph, const Node& node) {
  const int64_t axis = concat_axis(node);
  const TensorType& first = graph[node.inputs[0]].type;
  TensorType type = first;
  type.dims[axis].size = 0;
  for (const NodeId input : node.inputs) {
    Dims dims = graph[input].type.dims;
    if (dims.size() == first.dims.size()) {
      if (dims[axis].is_batch())
        bad_input("", "axis {} of {} is the batch, which cannot be extended; join another axis", axis, to_string(dims));
      type.dims[axis].size = std::min(type.dims[axis].size + dims[axis].size, kMostElements + 1);
      dims[axis] = first.dims[axis];
    }
    if (dims != first.dims) {
      bad_input("",
                "the shapes {} and {} cannot be joined on axis {}; all their other axes must be equal, so reshape one "
                "of them",
                to_string(first.dims), to_string(graph[input].type.dims), axis);
    }
  }
  return type;
}

Primitive concat_primitive() {
  return {
      .op = Op::Concat,
      .name = "concat",
      .infer = concat_type,
      .factors = [](const Graph& graph, const Node& node) { return aligned_except(graph, node, concat_axis(node)); },
      .linear = true,
      .gradient =
          [](Expr y, Expr g) {
            const int64_t axis = concat_axis((*y.graph)[y.id]);
            Cotangents parts((*y.graph)[y.id].inputs.size());
            int64_t start = 0;
            for (size_t i = 0; i < parts.size(); ++i) {
              const int64_t stop = start + y.input(i).dims()[axis].size;
              parts[i] = slice(g, axis, start, stop);
              start = stop;
            }
            return parts;
          },
      .evaluate =
          [](const Evaluation& evaluation, const Node& node) {
            const int64_t outer = span(node.type, 0, concat_axis(node));
            Array result;
            for (int64_t i = 0; i < outer; ++i) {
              for (const NodeId input : node.inputs) {
                const std::vector<double>& part = evaluation[input].values;
                const int64_t run = std::ssize(part) / outer;
                result.values.insert(result.values.end(), part.begin() + i * run, part.begin() + (i + 1) * run);
              }
            }
            return result;
          },
  };
}

Cotangents slice_gradient(Expr y, Expr g) {
  const auto slice = y.get<attributes::Slice>();
  const auto zeros = [&](int64_t size) {
    Dims dims = g.dims();
    dims[slice.axis].size = size;
    return broadcast_to(scalar(*g.graph, 0), dims);
  };
  const int64_t after = y.input(0).dims()[slice.axis].size - slice.stop;
  std::vector<Expr> parts = {g};
  if (slice.start > 0) parts.insert(parts.begin(), zeros(slice.start));
  if (after > 0) parts.push_back(zeros(after));
  return {concat(parts, slice.axis)};
}

Primitive slice_primitive() {
  return {
      .op = Op::Slice,
      .name = "slice",
      .infer =
          [](const Graph& graph, const Node& node) {
            const auto& slice = node.get<attributes::Slice>();
            TensorType type = graph[node.inputs[0]].type;
            type.dims[slice.axis] = {.size = slice.stop - slice.start};
            return type;
          },
      .factors = [](const Graph& graph,
                    const Node& node) { return aligned_except(graph, node, node.get<attributes::Slice>().axis); },
      .linear = true,
      .gradient = slice_gradient,
      .evaluate =
          [](const Evaluation& evaluation, const Node& node) {
            const auto& slice = node.get<attributes::Slice>();
            const TensorType& type = evaluation.graph()[node.inputs[0]].type;
            const std::vector<double>& source = evaluation[node.inputs[0]].values;
            const int64_t inner = span(type, slice.axis + 1, type.rank());
            Array result;
            for (auto block = source.begin(); block != source.end(); block += type.dims[slice.axis].size * inner) {
              result.values.insert(result.values.end(), block + slice.start * inner, block + slice.stop * inner);
            }
            return result;
          },
  };
}

Primitive pick_primitive() {
  return {
      .op = Op::Pick,
      .name = "pick",
      .infer =
          [](const Graph& graph, const Node& node) {
            TensorType type = graph[node.inputs[0]].type;
            type.dims.back() = {.size = std::ssize(node.get<attributes::Pick>().positions)};
            return type;
          },
      .factors = [](const Graph& graph, const Node& node) { return aligned_except(graph, node, node.type.rank() - 1); },
      .linear = true,
      // The positions are distinct, so the gradient is a pick too, and needs no scatter.
      .gradient =
          [](Expr y, Expr g) {
            const Sizes positions = y.get<attributes::Pick>().positions;
            Sizes inverse(y.input(0).dims().back().size, -1);
            for (int64_t i = 0; i < std::ssize(positions); ++i) {
              if (positions[i] >= 0) inverse[positions[i]] = i;
            }
            return Cotangents{make_node(Op::Pick, {g}, attributes::Pick{std::move(inverse)})};
          },
      .evaluate =
          [](const Evaluation& evaluation, const Node& node) {
            const std::vector<double>& source = evaluation[node.inputs[0]].values;
            const int64_t width = evaluation.graph()[node.inputs[0]].type.dims.back().size;
            Array result;
            for (int64_t start = 0; start < std::ssize(source); start += width) {
              for (const int64_t position : node.get<attributes::Pick>().positions) {
                result.values.push_back(position < 0 ? 0 : source[start + position]);
              }
            }
            return result;
          },
  };
}

}  // namespace

std::vector<Primitive> movement_primitives() {
  return {broadcast_primitive(), transpose_primitive(), reshape_primitive(),
          concat_primitive(),    slice_primitive(),     pick_primitive()};
}

}  // namespace shardwright
