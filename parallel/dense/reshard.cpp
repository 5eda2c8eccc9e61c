#include "parallel/dense/reshard.h"

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/dijkstra_shortest_paths_no_color_map.hpp>

#include "parallel/ir/fusion.h"
#include "parallel/ir/network.h"
#include "support/fail.h"

namespace shardwright {
namespace {

/// What one mesh axis does to a tensor: it splits the dimension of that number, or is one of these.
constexpr int64_t kCopies = -1;
constexpr int64_t kPending = -2;
/// Of paths that cost the same, the shortest wins.
constexpr double kStepSeconds = 1e-15;

Sizes roles_of(const Sharding& sharding, const Mesh& mesh) {
  Sizes roles(mesh.axes.size(), kCopies);
  for (const int64_t axis : sharding.pending) roles[axis] = kPending;
  for (int64_t dim = 0; dim < std::ssize(sharding.dims); ++dim) {
    for (const int64_t axis : sharding.dims[dim]) roles[axis] = dim;
  }
  return roles;
}

Sharding sharding_of(const Sizes& roles, int64_t rank) {
  Sharding sharding = Sharding::replicated(rank);
  for (int64_t axis = 0; axis < std::ssize(roles); ++axis) {
    if (roles[axis] != kCopies)
      (roles[axis] == kPending ? sharding.pending : sharding.dims[roles[axis]]).push_back(axis);
  }
  return sharding;
}

/// The one step from `before` to `after`, if there is one. Only the last axes of a dimension can leave or join it.
std::optional<ReshardStep> step_between(const Sizes& before, const Sizes& after) {
  Sizes axes = first_integers(std::ssize(before));
  std::erase_if(axes, [&](int64_t axis) { return before[axis] == after[axis]; });
  if (axes.empty()) return std::nullopt;
  const int64_t from = before[axes[0]];
  const int64_t to = after[axes[0]];
  for (int64_t axis = axes[0]; axis < std::ssize(before); ++axis) {
    const bool blocks = before[axis] == after[axis] ? before[axis] >= 0 && (before[axis] == from || before[axis] == to)
                                                    : before[axis] != from || after[axis] != to;
    if (blocks) return std::nullopt;
  }
  using enum ReshardStep::Kind;
  if (from == kPending) return ReshardStep{to == kCopies ? AllReduce : ReduceScatter, axes, from, to};
  if (from == kCopies) return ReshardStep{to == kPending ? KeepOne : Slice, axes, from, to};
  if (to == kPending) return std::nullopt;
  return ReshardStep{to == kCopies ? AllGather : AllToAll, axes, from, to};
}

}  // namespace

/// The shardings of one type, with the steps between them.
class Resharder::Paths {
 public:
  Paths(const TensorType& type, const Mesh& mesh, const Cluster& cluster) : mesh_(mesh), prices_(cluster) {
    std::vector<ArrayType> parts;
    for (const Sizes& roles : all_tuples(std::vector(mesh.axes.size(), every_role(type.rank())))) {
      const Sharding sharding = sharding_of(roles, type.rank());
      if (!divides(type, sharding, mesh)) continue;
      numbers_.emplace(roles, add_vertex(graph_));
      parts.push_back({type.dtype, local_shape(type, sharding, mesh)});
    }
    for (const auto& [before, from] : numbers_) {
      for (const auto& [after, to] : numbers_) {
        const std::optional<ReshardStep> step = step_between(before, after);
        if (!step) continue;
        const Usage usage = usage_of(*step, parts[from], parts[to], cluster);
        add_edge(from, to, Edge{*step, usage, prices_.seconds(usage) + kStepSeconds}, graph_);
      }
    }
    from_.resize(parts.size());
  }

  const ReshardPath& path(const Sharding& from, const Sharding& to) {
    const size_t start = number(from);
    if (from_[start].empty()) find_paths(start);
    return from_[start][number(to)];
  }

 private:
  struct Edge {
    ReshardStep step;
    Usage usage;
    double weight;
  };
  using StepGraph = boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Edge>;

  static Sizes every_role(int64_t rank) {
    Sizes roles = first_integers(rank);
    roles.insert(roles.end(), {kCopies, kPending});
    return roles;
  }

  size_t number(const Sharding& sharding) const {
    const auto found = numbers_.find(roles_of(sharding, mesh_));
    ensure(found != numbers_.end(), "a dimension is split unevenly");
    return found->second;
  }

  /// A slice costs nothing, since it is done inside its user.
  Usage usage_of(const ReshardStep& step, const ArrayType& before, const ArrayType& after,
                 const Cluster& cluster) const {
    using enum ReshardStep::Kind;
    Usage usage;
    if (step.kind == Slice || mesh_.size(step.axes) == 1) return usage;
    usage[Resource::MemoryBytes] = 2 * compact_bytes(after, cluster.chip);
    if (step.kind == KeepOne) return usage;
    Opcode opcode = step.kind == AllReduce ? Opcode::AllReduce : Opcode::ReduceScatter;
    if (step.kind == AllGather) opcode = Opcode::AllGather;
    if (step.kind == AllToAll) opcode = Opcode::AllToAll;
    Collective(opcode, step.axes, mesh_, cluster).charge(1, before.bytes(), usage);
    return usage;
  }

  void find_paths(size_t start) {
    std::vector<size_t> previous(from_.size());
    std::vector<double> distances(from_.size());
    boost::dijkstra_shortest_paths_no_color_map(
        graph_, start,
        boost::predecessor_map(previous.data()).distance_map(distances.data()).weight_map(get(&Edge::weight, graph_)));
    for (size_t end = 0; end < from_.size(); ++end) {
      ReshardPath& path = from_[start].emplace_back();
      for (size_t at = end; at != start; at = previous[at]) {
        const Edge& last = graph_[edge(previous[at], at, graph_).first];
        path.steps.insert(path.steps.begin(), last.step);
        path.usage += last.usage;
      }
      path.seconds = prices_.seconds(path.usage);
    }
  }

  const Mesh& mesh_;
  Prices prices_;
  StepGraph graph_;
  std::map<Sizes, size_t> numbers_;
  std::vector<std::vector<ReshardPath>> from_;
};

Resharder::Resharder(const Mesh& mesh, const Cluster& cluster) : mesh_(mesh), cluster_(cluster) {}

Resharder::~Resharder() = default;

const ReshardPath& Resharder::path(const TensorType& type, const Sharding& from, const Sharding& to) {
  if (from == to) return empty_;
  std::unique_ptr<Paths>& paths = by_type_[type];
  if (!paths) paths = std::make_unique<Paths>(type, mesh_, cluster_);
  return paths->path(from, to);
}

}  // namespace shardwright
