// Learning rates that are given at run time.
#pragma once

#include "graph/model.h"
#include "shardwright/run.h"

namespace shardwright {

using RateFunctions = decltype(TrainOptions::rates);

/// Refuses names that the model does not have, and with `all_needed` any of its own that is not given.
void check_rate_names(const Model& model, const RateFunctions& given, bool all_needed);

/// For `Model::rates`.
std::vector<float> rates_at(const Model& model, const RateFunctions& given, int64_t steps_done);

}  // namespace shardwright
