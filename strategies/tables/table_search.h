// Packing the tables: greedy starts, then moves, swaps and re-splits, and then annealing, all for a bounded number of
// steps.
#pragma once

#include <vector>

#include "strategies/tables/search_state.h"

namespace shardwright {

struct Packed {
  std::vector<Placement> placements;
  Objective objective;
};

struct PackingOptions {
  /// A packing to start from as well. Tables whose placements the space does not have are placed anew.
  std::vector<Placement> earlier = {};
  double effort = 1;  ///< Scales the steps of annealing.
  double enough = 0;  ///< A packing within the budget that takes at most these seconds ends the search.
};

/// The fastest that was found within the budget, or else the smallest. The starts are searched in parallel.
Packed pack_tables(const TableSpace& space, const Budget& budget, const PackingOptions& options);

/// Whether there are few enough combinations of forms to list them.
bool can_list_packings(const TableSpace& space);
/// Every combination of forms whose arenas take at most `most_bytes`, the fastest first.
std::vector<Packed> list_packings(const TableSpace& space, double most_bytes);

}  // namespace shardwright
