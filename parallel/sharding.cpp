#include "parallel/sharding.h"

#include <algorithm>

#include "graph/ops/primitive.h"
#include "support/fail.h"

namespace shardwright {

int64_t Mesh::size(const Sizes& some_axes) const {
  int64_t total = 1;
  for (const int64_t axis : some_axes) total *= axes[axis].size;
  return total;
}

int64_t Mesh::part_of(int64_t device, const Sizes& some_axes) const {
  Sizes coordinates(axes.size());
  for (size_t axis = axes.size(); axis-- > 0; device /= axes[axis].size) coordinates[axis] = device % axes[axis].size;
  int64_t part = 0;
  for (const int64_t axis : some_axes) part = part * axes[axis].size + coordinates[axis];
  return part;
}

std::vector<Sizes> Mesh::groups(const Sizes& some_axes) const {
  Sizes others = all_axes();
  for (const int64_t axis : some_axes) std::erase(others, axis);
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

NodeSharding shard_node(const Graph& graph, const Node& node, const Strategy& strategy) {
  const Factors factors = primitive(node.op).factors(graph, node);
  const auto shard = [&](const Sizes& labels, bool is_result) {
    Sharding sharding = Sharding::replicated(std::ssize(labels));
    for (int64_t axis = 0; axis < std::ssize(strategy.axes); ++axis) {
      const int64_t factor = strategy.axes[axis];
      if (factor == Strategy::kRepeats) continue;
      const auto dim = std::find(labels.begin(), labels.end(), factor);
      if (dim != labels.end()) {
        sharding.dims[dim - labels.begin()].push_back(axis);
      } else if (is_result || factor == Strategy::kKeepsPending) {
        sharding.pending.push_back(axis);
      }
    }
    return sharding;
  };
  NodeSharding result{{}, shard(factors.result, true)};
  if (node.op == Op::ReduceMax) std::swap(result.maximum_axes, result.result.pending);
  for (const Sizes& labels : factors.operands) result.operands.push_back(shard(labels, false));
  return result;
}

std::vector<ReshardStep> plan_reshard(const Sharding& from, const Sharding& to) {
  Sizes finished = from.pending;
  for (const int64_t axis : to.pending)
    ensure(std::erase(finished, axis) == 1, "a finished sum cannot be made pending");
  std::vector<ReshardStep> steps;
  std::vector<ReshardStep> slices;
  if (!finished.empty()) steps.push_back({ReshardStep::Kind::AllReduce, finished});
  for (int64_t dim = 0; dim < std::ssize(from.dims); ++dim) {
    const Sizes& have = from.dims[dim];
    const Sizes& want = to.dims[dim];
    const auto [extra, missing] = std::mismatch(have.begin(), have.end(), want.begin(), want.end());
    if (extra != have.end()) steps.push_back({ReshardStep::Kind::AllGather, Sizes(extra, have.end()), dim});
    if (missing != want.end()) slices.push_back({ReshardStep::Kind::Slice, Sizes(missing, want.end()), dim});
  }
  steps.insert(steps.end(), slices.begin(), slices.end());
  return steps;
}

}  // namespace shardwright
