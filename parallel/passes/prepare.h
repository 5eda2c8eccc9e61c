// The one way from a program as it was planned to the program that a compiler is given.
#pragma once

#include "parallel/ir/program.h"
#include "parallel/target/target.h"

namespace shardwright {

/// The same computation, for that target: composites that it has no kernel for are expanded, and on CPU devices our own
/// kernels are put in and the collectives are put in an order that cannot deadlock. `room` is as for
/// `Composite::with_room`.
Program prepare_for(Program program, const Target& target, int64_t room = 1);

/// Whether the target could not run the program as it stands. If so, its text cannot be used either.
bool needs_rewriting(const Program& program, const Target& target, int64_t room = 1);

}  // namespace shardwright
