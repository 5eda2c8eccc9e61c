// Cutting a program in two, so that a caller's own dense model can run between the halves.
#pragma once

#include <utility>

#include "parallel/program.h"

namespace shardwright {

/// `lookup` gives the outputs and the count of ids out of range, and `update` takes the gradients and gives the state.
///
/// What both need, such as the sorted ids, is computed once: `lookup` returns it as its route, and `update` takes that.
/// Only what XLA would not have stored is computed again.
std::pair<Program, Program> split_at_gradients(const Program& whole);

}  // namespace shardwright
