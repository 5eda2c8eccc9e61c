// Strategies for the dense part of a model.
#pragma once

#include "parallel/plan.h"

namespace shardwright {

/// Data parallelism: every mesh axis splits the batch, and what has no batch is replicated.
/// Gradient collectives follow from the pending sums, which linear ops pass on.
NodeMap<Strategy> split_batch(const Graph& graph, const Mesh& mesh);

/// A plan with that dense part, on a mesh of one axis. Its tables are yet to be placed.
Plan data_parallel_plan(const Graph& graph, const Cluster& cluster);

}  // namespace shardwright
