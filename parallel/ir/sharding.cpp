#include "parallel/ir/sharding.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/ops/primitive.h"
#include "support/fail.h"
#include "support/text.h"

namespace shardwright {

int64_t Mesh::size(const Sizes& some_axes) const {
  int64_t total = 1;
  for (const int64_t axis : some_axes) total *= axes[axis].size;
  return total;
}

Names Mesh::names(const Sizes& some_axes) const {
  return collect(some_axes, [&](int64_t axis) { return axes[axis].name; });
}

int64_t Mesh::part_of(int64_t device, const Sizes& some_axes) const {
  Sizes coordinates(axes.size());
  for (size_t axis = axes.size(); axis-- > 0; device /= axes[axis].size) coordinates[axis] = device % axes[axis].size;
  int64_t part = 0;
  for (const int64_t axis : some_axes) part = part * axes[axis].size + coordinates[axis];
  return part;
}

std::vector<Sizes> Mesh::groups(const Sizes& some_axes) const {
  const Sizes others = other_axes(std::ssize(axes), some_axes);
  std::vector<Sizes> result(size(others), Sizes(size(some_axes)));
  for (int64_t device = 0; device < devices(); ++device)
    result[part_of(device, others)][part_of(device, some_axes)] = device;
  return result;
}

Sharding Sharding::by_device(int64_t rank, const Mesh& mesh) {
  Sharding sharding = replicated(rank);
  sharding.dims[0] = mesh.all_axes();
  return sharding;
}

bool divides(const TensorType& type, const Sharding& sharding, const Mesh& mesh) {
  for (int64_t i = 0; i < type.rank(); ++i) {
    if (!type.dims[i].is_batch() && type.dims[i].size % mesh.size(sharding.dims[i]) != 0) return false;
  }
  return true;
}

Sizes local_shape(const TensorType& type, const Sharding& sharding, const Mesh& mesh) {
  Sizes shape;
  for (int64_t i = 0; i < type.rank(); ++i) {
    const Dim& dim = type.dims[i];
    const int64_t size = dim.is_batch() ? round_up(dim.size, dim.per_sample * mesh.devices()) : dim.size;
    ensure(size % mesh.size(sharding.dims[i]) == 0, "a dimension is split unevenly");
    shape.push_back(size / mesh.size(sharding.dims[i]));
  }
  return shape;
}

Strategy splitting(const Sharding& sharding, const Mesh& mesh) {
  Strategy strategy{Sizes(mesh.axes.size(), Strategy::kRepeats)};
  for (int64_t dim = 0; dim < std::ssize(sharding.dims); ++dim) {
    for (const int64_t axis : sharding.dims[dim]) strategy.axes[axis] = dim;
  }
  return strategy;
}

bool can_keep_pending(const Node& node) { return primitive(node.op).linear && node.type.dtype == DType::Float32; }

NodeSharding shard_node(const Graph& graph, const Node& node, const Strategy& strategy, const Mesh& mesh) {
  const Factors factors = factors_of(graph, node);
  const auto is_read = [&](int64_t factor) {
    return std::ranges::any_of(factors.operands, [&](const Sizes& labels) { return contains(labels, factor); });
  };
  const auto shard = [&](const TensorType& type, const Sizes& labels, bool is_result) {
    Sharding sharding = Sharding::replicated(std::ssize(labels));
    if (strategy.at_owners) {
      // The features count as split by sample, and are never moved. Each device takes what it needs of the rest.
      if (type.has_batch_first() && labels[1] == strategy.axes[0]) return Sharding::by_device(2, mesh);
      if (is_result) sharding.pending = mesh.all_axes();
      return sharding;
    }
    for (int64_t axis = 0; axis < std::ssize(strategy.axes); ++axis) {
      const int64_t factor = strategy.axes[axis];
      if (factor == Strategy::kRepeats) continue;
      if (contains(labels, factor)) {
        sharding.dims[position_in(labels, factor)].push_back(axis);
      } else if (factor == Strategy::kKeepsPending || (is_result && is_read(factor))) {
        sharding.pending.push_back(axis);
      }
    }
    return sharding;
  };
  NodeSharding result{{}, shard(node.type, factors.result, true)};
  if (node.op == Op::ReduceMax) std::swap(result.maximum_axes, result.made.pending);
  result.result = strategy.held.value_or(result.made);
  for (size_t i = 0; i < node.inputs.size(); ++i)
    result.operands.push_back(shard(graph[node.inputs[i]].type, factors.operands[i], false));
  return result;
}

bool divides(const Graph& graph, const Node& node, const NodeSharding& sharding, const Mesh& mesh) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!divides(graph[node.inputs[i]].type, sharding.operands[i], mesh)) return false;
  }
  return divides(node.type, sharding.made, mesh) && divides(node.type, sharding.result, mesh);
}

std::string describe(const Mesh& mesh) {
  Names axes;
  for (const MeshAxis& axis : mesh.axes) axes.push_back(fmt::format("{} {}", quote(axis.name), axis.size));
  return joined(axes, " x ");
}

std::string describe(const Sharding& sharding, const Mesh& mesh) {
  Names dims;
  for (const Sizes& axes : sharding.dims) {
    const Names names = collect(mesh.names(axes), quote);
    dims.push_back(axes.empty() ? "null" : (axes.size() == 1 ? names[0] : fmt::format("[{}]", fmt::join(names, ", "))));
  }
  return fmt::format("[{}]", fmt::join(dims, ", "));
}

}  // namespace shardwright
