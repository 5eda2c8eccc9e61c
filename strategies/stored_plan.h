// Reading a plan.json. Its decisions are all that a plan is; its report only says where they came from.
#pragma once

#include "parallel/analysis/partitioned.h"
#include "parallel/plan/plan.h"
#include "parallel/plan/provenance.h"

namespace shardwright {

/// Needed before the model is loaded, since it decides whether there are slots.
Mode read_plan_mode(const Field& file);

Cluster read_plan_cluster(const Field& file);
/// Puts the model's tables in host memory where the plan has them there. It comes before `read_plan`.
void read_caches(const Field& file, Model& model);

/// A plan that is not legal says why, and one that no longer matches its model says what differs.
Plan read_plan(const Field& file, const Model& model, const Step& step, const Cluster& cluster);

/// What the report says of a plan that now takes `seconds`. One that was edited since counts as given.
Provenance read_provenance(const Field& file, double seconds);
/// Takes over what a compiler said of the plan's programs, if their predictions show them to be the same still.
void read_compiled_memory(const Field& file, Partitioned& partitioned);

}  // namespace shardwright
