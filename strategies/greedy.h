// Placing tables one after another, the largest first, on the devices that are emptiest.
#pragma once

#include <vector>

#include "parallel/placement.h"
#include "strategies/pins.h"

namespace shardwright {

struct Recipe {
  /// A table that may be replicated is, if it has at most this many rows for each of its ids in a batch.
  double replicate_below = 0;
  /// Whether each table takes the grid that leaves the fullest device emptiest, not the one that spreads its rows
  /// furthest.
  bool save_memory = false;
};

std::vector<Placement> place_tables(const Model& model, const std::vector<Candidates>& candidates,
                                    const Cluster& cluster, const Recipe& recipe);

}  // namespace shardwright
