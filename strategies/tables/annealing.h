// Improving a packing by random moves, some of them for the worse.
#pragma once

#include "strategies/tables/table_search.h"

namespace shardwright {

/// The best packing that is met in about that many steps. It is never worse than `start`. One that fits and takes
/// at most `enough` seconds ends the search.
///
/// Each round starts from the best so far, accepts ever smaller losses, and fines memory beyond the budget ever more.
Packed anneal(const TableSpace& space, const Budget& budget, Packed start, double steps, double enough,
              std::uint64_t seed);

/// The better of two packings, with each part of the other that improves it.
///
/// A part is a set of tables that shares no group with the rest in either packing. So if one packing is better for
/// the narrow tables and the other for the wide ones, the result is better than both.
Packed combine(const TableSpace& space, const Budget& budget, Packed one, Packed other);

}  // namespace shardwright
