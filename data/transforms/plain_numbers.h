// The short way from typed columns of single numbers to an input. It is many times as fast as going entry by entry.
#pragma once

#include <span>

#include "arrays/batch.h"
#include "data/dataset.h"

namespace shardwright {

/// Fills an input that no other follows or goes with, a column at a time, and counts what `Entries` would.
///
/// It returns false, and has counted nothing, unless each place has such a column to itself, the source neither hashes
/// nor looks up, and no value is at fault. `moments` has those of each place, for a source that standardizes.
bool encode_plain_numbers(const Dataset& data, int64_t input, std::span<const Moments> moments, Chunk& chunk,
                          Batch& batch);

/// Whether it is a whole number that a float32 input cannot hold.
inline bool is_rounded(double x) { return std::abs(x) > 0x1p24 && static_cast<float>(x) != x && x == std::floor(x); }

}  // namespace shardwright
