// Lowering a graph that is not split and has no batch: an optimizer's, or that of eager tensors.
#pragma once

#include "graph/graph.h"
#include "parallel/ir/builder.h"

namespace shardwright {

struct UnshardedResults {
  Values values;
  std::optional<Value> out_of_range;  ///< The entries of its lookups that are, where it has any lookup.
};

UnshardedResults lower_unsharded(Builder& builder, const Graph& graph,
                                 const std::vector<std::pair<NodeId, Value>>& arguments,
                                 const std::vector<NodeId>& results);

}  // namespace shardwright
