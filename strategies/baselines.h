// The simple ways to place tables that people use by hand, to measure the search against.
#pragma once

#include <vector>

#include "parallel/tables/table_cost.h"
#include "strategies/pins.h"

namespace shardwright {

/// `Separate` has the search's own tables, with data-parallel dense layers like the others.
enum class Baseline { DataParallel, RowWise, ColumnWise, RoundRobin, GreedySize, GreedyLookup, Separate };

const Choices<Baseline>& baselines();

/// Any but `Separate`, with `pool` wherever it is exact or else with `fetch`.
/// A pinned table takes the allowed form that is nearest to the baseline's.
std::vector<Placement> place_as(Baseline baseline, bool pools, const Model& model, const TableCost& cost,
                                const std::vector<Candidates>& candidates);

}  // namespace shardwright
