// A lower bound that knows that each group waits for its own fullest device, and for each of its loads apart.
#pragma once

#include <vector>

#include "strategies/tables/linear_cost.h"

namespace shardwright {

struct FormInGroup {
  int64_t group = 0;  ///< Several groups may have one number, which only weakens the bound.
  double fixed = 0;   ///< The seconds that no other table can hide.
  double mean_bytes = 0;
  LoadSeconds loads;
};

struct LikeTables {
  double count = 0;
  std::vector<FormInGroup> forms;  ///< At least one.
};

/// A load's maximum is at least its mean, and at least any one table's peak, so it is at least any weighted average of
/// those. Under such weights and a price on memory, each table can choose its form alone, and the sum is a bound.
/// The weights are then shifted towards whatever came out largest. `scale` is about the time of all tables.
double bound_by_groups(std::vector<LikeTables> kinds, double capacity, double scale);

}  // namespace shardwright
