// How much more memory this process can take before it is killed or refused.
#pragma once

#include "support/integers.h"

namespace shardwright {

/// The least that the machine, the process's control groups and its own limits leave. Cached files count as free.
int64_t free_memory();

}  // namespace shardwright
