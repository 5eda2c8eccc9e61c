// A tie is a set of nodes that are always split over the devices in the same way, such as a matmul and the two that
// make its gradients. The search then makes one choice for each tie, and not one for each node.
#pragma once

#include <vector>

#include "graph/autodiff.h"

namespace shardwright {

struct Tie {
  enum class Kind {
    Forward,  ///< A node, with the nodes that make the cotangents of its inputs.
    Sum,      ///< The additions that make the cotangent of a tensor without a batch, such as a shared weight.
    Update,   ///< A dense parameter's optimizer and slots.
  };

  struct Member {
    NodeId node;
    /// For each factor of the leader, this node's own, or `Factors::kWhole` where it has none.
    Sizes factors;
  };

  Kind kind;
  std::vector<Member> members;  ///< The leader is first.

  NodeId leader() const { return members[0].node; }
};

/// Ties the nodes from `first` to the graph's end, which make the parameter's `new_value`.
Tie tie_update(const Graph& graph, NodeId new_value, size_t first);

/// All ties, in the order of their leaders.
///
/// For y = x w, the factors (i, k), (k, j) -> (i, j) are found again in dx = dy wᵀ and dw = xᵀ dy, so splitting k in
/// the first splits the result of both others.
std::vector<Tie> tie_nodes(const Graph& graph, const std::vector<Backward>& backward, std::vector<Tie> updates);

}  // namespace shardwright
