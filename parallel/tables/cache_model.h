// How often a cache of a table's rows misses, and what that costs.
//
// The host evicts by a clock whose lines count up to three uses. By Che's approximation, the hand comes round at a
// steady period, so each row's chance to be in the cache follows from its own rate alone.
#pragma once

#include "parallel/tables/demand.h"
#include "parallel/target/usage.h"

namespace shardwright {

inline constexpr int kMostCountedUses = 3;

/// Expected in one step, once the cache is warm.
struct CacheTraffic {
  double ids = 0;     ///< Those that are not padding.
  double misses = 0;  ///< The rows that must be brought. An id that a batch repeats misses at most once.

  double hit_rate() const { return ids > 0 ? 1 - misses / ids : 1; }
};

CacheTraffic predict_cache(const Model& model, const Table& table, const TableDemand& demand, int64_t cache_rows);

struct IndexCost {
  Usage usage;              ///< Of a device.
  double host_seconds = 0;  ///< Beside the step, unless the devices are the host's own cores.
};

/// What an indexed table takes beyond its lookups and updates.
IndexCost price_index(const Model& model, const Table& table, const CacheTraffic& traffic, const Cluster& cluster);

}  // namespace shardwright
