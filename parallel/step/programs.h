// The three programs of a plan.
#pragma once

#include "parallel/plan/context.h"
#include "parallel/tables/group_cost.h"

namespace shardwright {

/// Makes all the state from a seed.
Program lower_init(const LoweringContext& context);
/// One step, in place. Unless its `Verdict` applies, it leaves all the state as it was.
Program lower_train(const LoweringContext& context, const std::vector<GroupTraffic>& traffic);
/// The model's outputs. It takes only the weights and inputs that they need.
Program lower_predict(const LoweringContext& context, const std::vector<GroupTraffic>& traffic);

/// For a model whose outputs are its lookups: those, and the tables' update from gradients that are arguments.
/// `split_at_gradients` makes it two programs.
Program lower_lookups_and_update(const LoweringContext& context, const std::vector<GroupTraffic>& traffic);

}  // namespace shardwright
