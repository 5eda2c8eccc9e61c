// The search only estimates the memory of the exchanges' buffers, so it can reject a packing that would fit. Probing
// lowers many packings that are faster than the best plan so far, with its dense layers, and offers them to `BestPlan`.
#pragma once

#include "strategies/best_plan.h"
#include "strategies/tables/table_space.h"

namespace shardwright {

/// For a space whose packings can be listed: the fastest first, until one fits. `plan` gives the dense layers.
void probe_all(const Model& model, const Step& step, const TableSpace& space, Plan plan, BestPlan& best_plan);

/// For any other: one table or one group takes another form, for as long as that makes the best plan faster, or
/// smaller while it does not fit. The larger the step's graph, the fewer plans are lowered.
void probe_neighbours(const Model& model, const Step& step, const TableSpace& space, BestPlan& best_plan);

}  // namespace shardwright
