// A model's whole computation: the forward pass, the gradients and the dense updates, in one graph.
#pragma once

#include <optional>
#include <vector>

#include "graph/model.h"

namespace shardwright {

struct DenseUpdate {
  std::vector<NodeId> before;  ///< Leaves: the parameter, and then its slots.
  std::vector<NodeId> after;   ///< The same as `before` where the loss does not depend on the parameter.
  std::optional<NodeId> gradient;
};

/// The graph starts as a copy of the model's, so the model's node ids hold in it.
struct Step {
  Graph graph;
  NodeId steps_done{};  ///< A float scalar leaf.
  std::vector<DenseUpdate> dense;
  /// Sparse, for each table. The table's owners apply it, so that update is no part of this graph.
  std::vector<std::optional<NodeId>> table_gradients;
  /// All that a training step must compute, the loss first. Empty where the model only predicts.
  std::vector<NodeId> training_results;
};

Step make_step(const Model& model);

}  // namespace shardwright
