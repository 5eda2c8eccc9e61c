// The passes, in order.
#pragma once

#include <vector>

#include "codegen/compilation.h"

namespace shardwright {

/// Searches for a plan, and emits it.
Compilation compile_model(Model model, const Cluster& cluster);

/// Emits a model under placements that are given, whether or not they fit.
Compilation compile_placed(Model model, const Cluster& cluster, std::vector<Placement> placements);

}  // namespace shardwright
