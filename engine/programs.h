// An engine's plan and programs. Beside a model's, it has `lookup` and `update`.
#pragma once

#include "engine/spec.h"
#include "parallel/target/cluster.h"
#include "shardwright/compiler.h"

namespace shardwright::embedding {

Compiled plan_engine(const Spec& spec, int64_t batch, const Cluster& cluster, const CompileOptions& options);

/// For longer bags, for weights or for new slots, with every table left where it is.
Compiled widen_engine(const Spec& spec, const Compiled& former);

}  // namespace shardwright::embedding
