// A time that the tables take in every plan that fits, found without looking at any plan.
#pragma once

#include "strategies/tables/linear_cost.h"

namespace shardwright {

/// It holds for every grid that `candidates` allow, on any devices, and is infinity where none can fit.
///
/// It is the Lagrangian dual of choosing a form for each table, with work spread perfectly over the devices, except
/// that the busiest device has at least any one cell's work. Memory is priced, and each exchange that is used at all
/// pays its latency once. Where `bound_by_groups` is higher, it is that.
double table_lower_bound(const Model& model, const TableCost& cost, const std::vector<Candidates>& candidates,
                         const Cluster& cluster);

}  // namespace shardwright
