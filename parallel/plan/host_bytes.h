// What indexed tables take of a host's memory. Every row counts, although one that was never touched takes none.
#pragma once

#include "parallel/plan/state_bytes.h"

namespace shardwright {

/// The most that an index takes for each of its keys, while it grows too.
inline constexpr double kIndexBytesOfARow = 52, kIndexBytesOfAKey = 72, kIndexBytesOfACachedRow = 60;

/// With its slots, and without padding.
inline double row_bytes(const Table& table) { return state_bytes(table, 1, table.width()).total(); }

/// On each host. Rows are dealt to the hosts, and each has the whole of a cache's index and of the keys'.
double host_bytes(const Table& table, int64_t hosts);
double host_bytes(const Model& model, const Cluster& cluster);

}  // namespace shardwright
