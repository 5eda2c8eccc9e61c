// The order of a program's collectives, for CPU devices.
#pragma once

#include "parallel/ir/program.h"

namespace shardwright {

/// XLA's CPU runtime starts a collective as soon as the loop before it has begun, and each holds a thread until all
/// devices have come. Devices that wait in two at once can thus leave no thread for the others, for ever.
///
/// In the result, which computes the same, each loop with collectives either needs or is needed by every other such
/// loop and every collective. Only the loops' counters get new operands.
Program with_ordered_collectives(Program program);

}  // namespace shardwright
