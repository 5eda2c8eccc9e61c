// Reverse-mode differentiation, on global shapes. No device count ever enters a gradient.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace shardwright {

/// A result and the gradient that flows into it.
struct Seed {
  NodeId result;
  NodeId cotangent;
};

/// Adds the gradients of `leaves` to the graph, and returns them: nullopt where no seed depends on the leaf.
///
/// A table's gradient is sparse, (ids, rows), however many lookups share the table.
std::vector<std::optional<NodeId>> differentiate(Graph& graph, const std::vector<Seed>& seeds,
                                                 const std::vector<NodeId>& leaves);

}  // namespace shardwright
