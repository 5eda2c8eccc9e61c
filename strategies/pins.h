// What a pin leaves open. Pins only ever remove candidates.
#pragma once

#include <string>
#include <vector>

#include "graph/model.h"
#include "parallel/cluster.h"

namespace shardwright {

struct Grid {
  int64_t row_parts;
  int64_t column_parts;

  int64_t cells() const { return row_parts * column_parts; }
};

struct Candidates {
  bool may_replicate = false;
  /// The one that spreads the rows furthest comes first.
  std::vector<Grid> grids;
  Sizes devices;  ///< One for each cell, where they are pinned.
};

/// A pin that leaves nothing is refused with the reason, at `place`.
Candidates find_candidates(const Table& table, const Pin& pin, const Cluster& cluster, const std::string& place);

}  // namespace shardwright
