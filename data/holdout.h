// Setting some rows of the training files aside.
#pragma once

#include "support/integers.h"

namespace shardwright {

/// A row's lot depends on the seed and on its number, counted through all files, and on nothing else.
struct Holdout {
  double share;
  std::uint64_t seed;

  bool has(int64_t row) const {
    const std::uint64_t word = scrambled(scrambled(~seed) + static_cast<std::uint64_t>(row) * 0x9E3779B97F4A7C15);
    return static_cast<double>(word >> 11) < share * 0x1p53;
  }
};

}  // namespace shardwright
