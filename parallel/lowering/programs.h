// The three programs of a plan.
#pragma once

#include "parallel/lowering/context.h"

namespace shardwright {

/// Makes all the state from a seed.
Program lower_init(const LoweringContext& context);
/// One step, in place.
Program lower_train(const LoweringContext& context);
/// The model's outputs. It takes only the weights and inputs that they need.
Program lower_predict(const LoweringContext& context);

}  // namespace shardwright
