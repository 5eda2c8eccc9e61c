// SparseCore's calls, for devices that have none.
#pragma once

#include "parallel/ir/program.h"

namespace shardwright {

/// Puts ordinary ops in the place of each call. They read the same buffers and layout, run the same optimizer, and keep
/// to the same limits, so all but Google's kernels is tested with them.
Program with_portable_calls(Program program);

}  // namespace shardwright
