// Which of a program's values XLA is expected to store. The others are computed inside the instructions that use them.
#pragma once

#include <vector>

#include "parallel/ir/program.h"
#include "parallel/target/cluster.h"

namespace shardwright {

/// By `ValueId`.
std::vector<bool> find_stored(const Program& program);

/// The bytes of an array whose last two axes are padded to the chip's tiles.
double tiled_bytes(const ArrayType& type, const Chip& chip);

/// The same, in whichever order of axes pads least. XLA chooses that where no instruction dictates one.
double compact_bytes(const ArrayType& type, const Chip& chip);

}  // namespace shardwright
