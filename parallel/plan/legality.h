// The few things in a model that have no form that a chip's compiler takes.
#pragma once

#include "graph/model.h"
#include "parallel/target/cluster.h"

namespace shardwright {

/// Fails with the way out, rather than let a result differ from that on other chips.
void check_legality(const Model& model, const Chip& chip);

}  // namespace shardwright
