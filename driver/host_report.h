// What reports say of host memory and of the caches.
#pragma once

#include "codegen/compilation.h"

namespace shardwright {

/// "1.9 TiB of 4.0 TiB on the host, predicted for when every row has been touched".
std::string describe_hosts(const Partitioned& plan);

/// A line for each table in host memory.
std::string cache_table(const Compilation& compilation);

/// Of the ids of all tables in host memory, predicted.
double overall_hit_rate(const Model& model, const StepCost& cost);

/// For `explain`: where a table is stored and why, or that of all. It adds to `json` too.
std::string report_storage(const Compilation& compilation, const Names& why_on_devices, std::optional<int64_t> table,
                           Json& json);

}  // namespace shardwright
