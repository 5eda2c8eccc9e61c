// Packing the tables: greedy starts, and then moves, swaps and re-splits for a bounded number of steps.
#pragma once

#include <vector>

#include "strategies/table_board.h"

namespace shardwright {

struct Packed {
  std::vector<Placement> placements;
  Standing standing;
};

/// The fastest that was found within `budget` bytes, or else the smallest. The starts are searched in parallel.
/// `earlier` is a result for another budget, to start from as well.
Packed pack_tables(const TableSpace& space, double budget, const std::vector<Placement>& earlier = {});

/// Whether there are few enough combinations of forms to list them.
bool can_list_packings(const TableSpace& space);
/// Every combination of forms whose arenas take at most `most_bytes`, the fastest first.
std::vector<Packed> list_packings(const TableSpace& space, double most_bytes);

}  // namespace shardwright
