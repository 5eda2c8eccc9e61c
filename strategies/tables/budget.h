// The memory that a packing may take, and what lowered plans have shown of how much it will.
#pragma once

#include <vector>

#include "parallel/partition.h"
#include "strategies/tables/table_space.h"

namespace shardwright {

/// What a device holds beside its arenas, at one moment of a step.
struct MemoryMoment {
  double fixed = 0;
  /// For each group of a space, the share of its `TableCost::temporary_bytes` that is alive. Without any, all is.
  std::vector<double> shares;

  double share(int64_t group) const { return shares.empty() ? 1 : shares[group]; }
};

inline constexpr size_t kMostMoments = 10;

/// A packing is within it if its arenas and the fullest of the moments take at most `bytes`.
struct Budget {
  double bytes;
  std::vector<MemoryMoment> moments = {MemoryMoment()};  ///< From one to `kMostMoments`.
};

/// The moment at which a plan needs most. It is exact for that plan, and near for those that are like it.
MemoryMoment fullest_moment(const Model& model, const TableSpace& space, const Partitioned& plan);

}  // namespace shardwright
