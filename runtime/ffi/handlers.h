// Our kernels, as XLA calls them.
#pragma once

#include "runtime/plugin.h"

namespace shardwright {

/// Gives a CPU plugin the `cpu_kernels`, and returns whether it has them. One of another version goes without.
bool register_kernels(const Plugin& plugin);

}  // namespace shardwright
