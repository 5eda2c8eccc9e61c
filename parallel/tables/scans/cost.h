// What it costs to read a table whole.
#pragma once

#include "parallel/tables/group_cost.h"

namespace shardwright {

/// The rows that the fullest device goes through.
double rows_to_scan(const Table& table, const Placement& placement, int64_t devices);

/// Of one device, which has that many `rows`. `latencies` is 1, or 0 to leave the latency of collectives out.
Usage scan_usage(const CostContext& context, const GroupShape& group, const std::vector<ScanDemand>& scans, double rows,
                 double latencies);

}  // namespace shardwright
