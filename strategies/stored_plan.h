// Reading the decisions of a plan.json. Its report is never read.
#pragma once

#include "graph/step.h"
#include "parallel/plan.h"

namespace shardwright {

/// Needed before the model is loaded, since it decides whether there are slots.
Mode read_plan_mode(const Field& file);

/// A plan that no longer matches its model says what differs.
Plan read_plan(const Field& file, const Model& model, const Step& step);

}  // namespace shardwright
