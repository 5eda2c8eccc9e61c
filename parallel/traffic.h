// How many rows each exchange is expected to move, and so the size of its chunks.
//
// All of this steers speed alone: whatever the ids are, the rounds go on until every one has been served.
#pragma once

#include <vector>

#include "parallel/layout.h"

namespace shardwright {

/// The expected number of distinct ids among `draws` from `rows`, where id k has a weight of (k + 1)^-zipf.
double expected_distinct(double draws, int64_t rows, double zipf);

struct GroupTraffic {
  /// The distinct rows that one device is expected to ask of each owner in a step. A replicated group has one owner.
  std::vector<double> rows_per_owner;
  int64_t chunk = 1;   ///< The rows that a device sends to one owner in a round.
  int64_t rounds = 1;  ///< Expected.
};

/// For each group of the layout.
std::vector<GroupTraffic> predict_traffic(const Model& model, const Plan& plan, const Layout& layout);

}  // namespace shardwright
