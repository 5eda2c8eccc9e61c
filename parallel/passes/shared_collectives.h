// Collectives for CPU devices that share their memory.
#pragma once

#include "parallel/ir/program.h"

namespace shardwright {

/// Each collective becomes a kernel that the devices call together. Those block no thread, so they need no order.
Program with_shared_collectives(const Program& program);

}  // namespace shardwright
