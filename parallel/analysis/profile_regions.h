// A training step, cut into programs that can be timed one by one.
#pragma once

#include <string>
#include <vector>

#include "parallel/analysis/partitioned.h"

namespace shardwright {

/// The lookups and updates of a group of tables, or all that is dense.
struct ProfileRegion {
  std::string name;
  double predicted_seconds = 0;
};

/// The groups of an arena that is swept make one region. The dense one is last.
std::vector<ProfileRegion> list_regions(const Model& model, const Partitioned& partitioned);

/// Programs, each with the number of its region. Run in order, they do the work of the step. Each passes on what later
/// ones need, as routes.
std::vector<std::pair<size_t, Program>> cut_into_pieces(const Model& model, const Partitioned& partitioned,
                                                        const Target& target);

}  // namespace shardwright
