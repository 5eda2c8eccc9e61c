// From one decision for each tie to a strategy for each node.
#pragma once

#include "parallel/plan/first_layer.h"
#include "parallel/plan/plan.h"

namespace shardwright {

/// What a mesh axis can do in the tie's leader: "repeat", "split D" of the result, "sum D" of the first operand, and
/// for a linear op "pending".
Choices<int64_t> axis_roles(const Graph& graph, const Tie& tie);

/// Whether the tensors of all members divide under the leader's strategy.
bool divides(const Graph& graph, const Tie& tie, const Strategy& leader, const Mesh& mesh);

/// For each tie, whether it is always split by sample: the inputs, and all that the tables' exchanges do.
std::vector<bool> fixed_ties(const Model& model, const Step& step);

Strategy strategy_at_owners(const Graph& graph, const FirstLayer& layer, const Mesh& mesh);

/// The first table that keeps the layer from being applied at the owners, if there is one.
std::optional<int64_t> table_against_owners(const Model& model, const FirstLayer& layer,
                                            const std::vector<Placement>& tables);

/// A member's strategy, given its leader's.
Strategy follow(const Graph& graph, const Tie& tie, const Tie::Member& member, const Strategy& leader);

/// Gives every member of the tie its strategy.
void decide(const Graph& graph, const Tie& tie, const Strategy& leader, NodeMap<Strategy>& strategies);

/// Data parallelism: every mesh axis splits the batch, and what has no batch is replicated.
/// Gradient collectives follow from the pending sums, which linear ops pass on.
NodeMap<Strategy> split_batch(const Step& step, const Mesh& mesh);

/// A plan with that dense part, on a mesh of one axis. Its tables are yet to be placed.
Plan data_parallel_plan(const Step& step, const Cluster& cluster);

/// The strategies of a training plan's `predict` program. Without gradients, nothing beats splitting the batch, as
/// long as every device has all the weights.
NodeMap<Strategy> prediction_strategies(const Model& model, const Step& step, const Plan& plan);

/// The strategies of `former` for a variant of its model, with another batch, mode or outputs. `plan` has its mesh and
/// its tables.
NodeMap<Strategy> carry_over(const Step& former, const NodeMap<Strategy>& strategies, const Model& model,
                             const Step& step, const Plan& plan);

}  // namespace shardwright
