#include "graph/ties.h"

#include <algorithm>
#include <unordered_map>

#include "graph/ops/primitive.h"

namespace shardwright {
namespace {

int64_t factor_count(const Factors& factors) {
  int64_t count = 0;
  const auto note = [&](const Sizes& labels) {
    for (const int64_t label : labels) count = std::max(count, label + 1);
  };
  note(factors.result);
  std::for_each(factors.operands.begin(), factors.operands.end(), note);
  return count;
}

Tie alone(const Graph& graph, Tie::Kind kind, NodeId id) {
  return {kind, {{id, first_integers(factor_count(factors_of(graph, graph[id])))}}};
}

/// Follows a forward node's factors through its backward nodes.
class FactorTrace {
 public:
  FactorTrace(const Graph& graph, const Backward& backward) : graph_(graph), first_(backward.first) {
    const Factors forward = factors_of(graph, graph[backward.forward]);
    for (size_t id = backward.first; id < backward.end; ++id) {
      own_.push_back(factors_of(graph, graph[static_cast<NodeId>(id)]));
      members_.push_back({static_cast<NodeId>(id), Sizes(factor_count(forward), Factors::kWhole)});
    }
    // First from the cotangents that they make, which alone tell what a broadcast's new axes are.
    for (size_t i = 0; i < backward.of_inputs.size(); ++i) {
      if (backward.of_inputs[i]) labels_.emplace(*backward.of_inputs[i], forward.operands[i]);
    }
    for (size_t m = members_.size(); m-- > 0;) {
      match(m, members_[m].node, own_[m].result);
      for (size_t i = 0; i < inputs(m).size(); ++i) labels_.emplace(inputs(m)[i], translate(m, own_[m].operands[i]));
    }
    // Then from what they read.
    labels_ = {{backward.forward, forward.result}, {backward.cotangent, forward.result}};
    for (size_t i = 0; i < forward.operands.size(); ++i)
      labels_.emplace(graph[backward.forward].inputs[i], forward.operands[i]);
    for (size_t m = 0; m < members_.size(); ++m) {
      for (size_t i = 0; i < inputs(m).size(); ++i) match(m, inputs(m)[i], own_[m].operands[i]);
      labels_.emplace(members_[m].node, translate(m, own_[m].result));
    }
  }

  const std::vector<Tie::Member>& members() const { return members_; }

 private:
  const std::vector<NodeId>& inputs(size_t member) const { return graph_[static_cast<NodeId>(first_ + member)].inputs; }

  /// Pairs the forward factors of `tensor` with the member's `own` for it, where neither is paired yet.
  void match(size_t member, NodeId tensor, const Sizes& own) {
    const auto known = labels_.find(tensor);
    Sizes& factors = members_[member].factors;
    for (size_t dim = 0; known != labels_.end() && dim < own.size(); ++dim) {
      const int64_t forward = known->second[dim];
      if (forward != Factors::kWhole && factors[forward] == Factors::kWhole && !contains(factors, own[dim])) {
        factors[forward] = own[dim];
      }
    }
  }

  /// A member's own factors as the forward node's.
  Sizes translate(size_t member, Sizes labels) const {
    const Sizes& factors = members_[member].factors;
    for (int64_t& label : labels) {
      if (label != Factors::kWhole) label = contains(factors, label) ? position_in(factors, label) : Factors::kWhole;
    }
    return labels;
  }

  const Graph& graph_;
  size_t first_;
  std::vector<Factors> own_;
  std::vector<Tie::Member> members_;
  std::unordered_map<NodeId, Sizes> labels_;  ///< The forward factor of each dimension.
};

/// The additions go with the result of the forward node.
void tie_sums(const Graph& graph, const Backward& backward, Tie& tie) {
  const Factors forward = factors_of(graph, graph[backward.forward]);
  Sizes factors(factor_count(forward), Factors::kWhole);
  for (int64_t dim = 0; dim < std::ssize(forward.result); ++dim) {
    if (forward.result[dim] != Factors::kWhole) factors[forward.result[dim]] = dim;
  }
  for (size_t id = backward.first_sum; id < backward.first; ++id)
    tie.members.push_back({static_cast<NodeId>(id), factors});
}

}  // namespace

Tie tie_update(const Graph& graph, NodeId new_value, size_t first) {
  Tie tie = alone(graph, Tie::Kind::Update, new_value);
  const int64_t rank = graph[new_value].type.rank();
  for (size_t i = first; i < graph.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    if (id != new_value)
      tie.members.push_back({id, graph[id].type.rank() == rank ? first_integers(rank) : Sizes(rank, Factors::kWhole)});
  }
  return tie;
}

std::vector<Tie> tie_nodes(const Graph& graph, const std::vector<Backward>& backward, std::vector<Tie> updates) {
  std::vector<Tie> ties = std::move(updates);
  for (const Backward& added : backward) {
    Tie tie = alone(graph, Tie::Kind::Forward, added.forward);
    const FactorTrace trace(graph, added);
    tie.members.insert(tie.members.end(), trace.members().begin(), trace.members().end());
    const TensorType& type = graph[added.cotangent].type;
    if (type.sparse || type.has_batch()) {
      tie_sums(graph, added, tie);
    } else if (added.first_sum < added.first) {
      Tie& sum = ties.emplace_back(alone(graph, Tie::Kind::Sum, added.cotangent));
      for (size_t id = added.first_sum; id + 1 < added.first; ++id)
        sum.members.push_back({static_cast<NodeId>(id), first_integers(type.rank())});
    }
    ties.push_back(std::move(tie));
  }
  NodeMap<bool> tied(graph);
  for (const Tie& tie : ties) {
    for (const Tie::Member& member : tie.members) tied[member.node] = true;
  }
  for (size_t id = 0; id < graph.size(); ++id) {
    if (!tied[static_cast<NodeId>(id)]) ties.push_back(alone(graph, Tie::Kind::Forward, static_cast<NodeId>(id)));
  }
  std::sort(ties.begin(), ties.end(), [](const Tie& a, const Tie& b) { return a.leader() < b.leader(); });
  return ties;
}

}  // namespace shardwright
