// Putting our kernels in the place of the portable ops that they stand for.
#pragma once

#include "parallel/ir/program.h"

namespace shardwright {

/// The same computation, with every `Shortcut` taken. What only the portable ops needed is gone.
Program with_shortcuts_taken(Program program);

}  // namespace shardwright
