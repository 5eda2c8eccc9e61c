// Setting some rows of the training files aside.
#pragma once

#include "data/formats/reader.h"

namespace shardwright {

/// One side of the split. A row's lot depends on the seed and on its number, counted through all files, alone.
struct Holdout {
  double share;
  std::uint64_t seed;
  bool takes_held_out = false;

  /// Drops the rows of the other side from a chunk that starts with that row.
  void filter(Chunk& chunk, int64_t first_row) const;
};

}  // namespace shardwright
