// From a model and its plan to per-device programs.
#pragma once

#include "parallel/analysis/partitioned.h"

namespace shardwright {

/// A `NoFit` error says that the plan passes a limit of the programs' 32-bit addresses.
Partitioned partition(const Model& model, const Step& step, Plan plan);

/// Gives `train` and `predict` their `in_shared_memory`. The search has no need of them.
void add_shared_memory_programs(const Model& model, const Step& step, Partitioned& partitioned);

}  // namespace shardwright
