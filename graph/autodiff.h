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

/// The nodes that were added for one forward node, as ranges of ids.
struct Backward {
  NodeId forward;
  NodeId cotangent;
  size_t first_sum;  ///< These add up the terms of the cotangent,
  size_t first;      ///< and these make the cotangents of its inputs.
  size_t end;
  std::vector<std::optional<NodeId>> of_inputs;
};

/// Adds the gradients of `leaves` to the graph, and returns them: nullopt where no seed depends on the leaf.
///
/// A table's gradient is sparse, (ids, rows), however many lookups share the table. It is dense only if something
/// else than a lookup reads the table too.
std::vector<std::optional<NodeId>> differentiate(Graph& graph, const std::vector<Seed>& seeds,
                                                 const std::vector<NodeId>& leaves,
                                                 std::vector<Backward>* record = nullptr);

}  // namespace shardwright
