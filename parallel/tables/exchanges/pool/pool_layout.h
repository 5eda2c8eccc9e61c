// What goes where in the buffers of a `pool` exchange. It follows from the plan alone, so it is constant.
#pragma once

#include <vector>

#include "parallel/plan/context.h"

namespace shardwright {

/// Each cell of a table has, at its owner, a position for every entry and every result of the table's lookups in one
/// sample. All owners have as many positions as the fullest. The lists go owner after owner.
///
/// Pieces and results are counted through the lookups in order, with the column parts of each side by side.
struct PoolLayout {
  static constexpr int64_t kEmpty = -1;

  struct Result {
    int64_t piece = kEmpty;  ///< Which piece of a result it adds to.
    NodeId lookup{};
    Range columns;  ///< Among those of the lookup's results for one sample.
  };

  int64_t entries = 0;  ///< Of one owner.
  int64_t results = 0;
  int64_t result_pieces = 0;
  bool splits_rows = false;

  // For each position of an entry.
  Sizes entry_piece;
  Sizes entry_owner;   ///< The piece takes the position only if this device owns its row. `kEmpty` matches none.
  Sizes first_result;  ///< The owner's position for the first result of the entry's lookup.

  std::vector<Result> result;
};

/// A `NoFit` error says that the buffers would pass the limit of 32-bit addresses.
PoolLayout lay_out_pool(const LoweringContext& context, const std::vector<NodeId>& lookups);

}  // namespace shardwright
