// Cutting a program up, so that a caller's own dense model can run between the halves, or to time the pieces.
#pragma once

#include <utility>

#include "parallel/ir/program.h"

namespace shardwright {

/// `lookup` gives the outputs and the count of ids out of range, and `update` takes the gradients, and gives the state
/// and whether it has changed.
///
/// What both need, such as the sorted ids, is computed once: `lookup` returns it as its route, and `update` takes that.
/// Only what XLA would not have stored is computed again.
std::pair<Program, Program> split_at_gradients(const Program& whole);

/// A program for each run of instructions with one label, with that label. A route has one index in all of them, and
/// the state is passed on in place.
std::vector<std::pair<size_t, Program>> split_by_label(const Program& whole, const std::vector<size_t>& labels);

}  // namespace shardwright
