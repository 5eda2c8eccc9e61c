// The lowering of each dense primitive, on one device's parts of its operands.
#pragma once

#include <utility>
#include <vector>

#include "graph/graph.h"
#include "parallel/builder.h"

namespace shardwright {

/// `shape` is the result's on this device. Leaves other than constants, and lookups, are the partitioner's.
Value lower_primitive(Builder& builder, const Node& node, const Values& operands, const Sizes& shape,
                      bool bfloat16_matmuls);

/// Lowers a graph that has no batch and is not split, such as an optimizer's.
Values lower_whole(Builder& builder, const Graph& graph, const std::vector<std::pair<NodeId, Value>>& arguments,
                   const std::vector<NodeId>& results);

}  // namespace shardwright
