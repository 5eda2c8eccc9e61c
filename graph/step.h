// A model's whole computation: the forward pass, the gradients and the dense updates, in one graph.
#pragma once

#include <optional>
#include <vector>

#include "graph/cause.h"
#include "graph/model.h"
#include "graph/ties.h"

namespace shardwright {

struct DenseUpdate {
  std::vector<NodeId> before;  ///< Leaves: the parameter, and then its slots.
  std::vector<NodeId> after;   ///< The same as `before` where the loss does not depend on the parameter.
  std::optional<NodeId> gradient;
};

/// The graph starts as a copy of the model's, so the model's node ids hold in it.
struct Step {
  Graph graph;
  bool rounds_activations = false;
  std::vector<NodeId> rates;  ///< A scalar leaf for each of `Model::rates`.
  std::vector<DenseUpdate> dense;
  /// Sparse, for each table. The table's owners apply it, so that update is no part of this graph.
  std::vector<std::optional<NodeId>> table_gradients;
  /// With `clip_norm`: the scalar by which all gradients are multiplied. Those above do not include it.
  std::optional<NodeId> gradient_scale;
  /// All that a training step must compute, the loss first. Empty where the model only predicts.
  std::vector<NodeId> training_results;
  /// What the program that runs step after step returns beside its state: the loss, or else the outputs.
  std::vector<NodeId> results;
  /// All that it computes, in order.
  std::vector<NodeId> nodes;
  /// Every node is in exactly one. Those of the model's nodes come first, in the same order.
  std::vector<Tie> ties;
  NodeMap<size_t> tie_of;
  /// Of a model's node, where the loss depends on it.
  NodeMap<std::optional<NodeId>> cotangents;
};

Step make_step(const Model& model);

/// The parameter or the model's node that a tensor is, is part of, or is the gradient of.
Cause cause_of(const Step& step, NodeId id);

/// A name for each tie, the same for any batch and in either mode: "top:einsum1", "top.0.weight:update".
Names tie_names(const Step& step);

}  // namespace shardwright
