// Printing a program as StableHLO text. This makes no decisions.
#pragma once

#include <string>
#include <string_view>

#include "parallel/ir/program.h"

namespace shardwright {

/// Ends the location of each scatter, by which it is known whatever XLA makes of it.
inline constexpr std::string_view kScatterMark = " - a scatter";

/// A module whose `main` has global shapes and one `sdy.manual_computation`, the body of which is the program.
/// For one device, `main` is the program itself. Ops are in MLIR's generic syntax, which changes least between
/// versions.
std::string print_stablehlo(const Program& program);

}  // namespace shardwright
