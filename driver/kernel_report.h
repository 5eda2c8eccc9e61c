// What `explain` says of our kernels for CPU devices.
#pragma once

#include "codegen/compilation.h"
#include "support/json_fwd.h"

namespace shardwright {

/// For each group of tables and each node, the kernels that do its work in a step, and the matmuls, gathers, scatters
/// and sorts that are left to XLA. It reads the program that one process would run. With `causes`, it lists only those.
///
/// It sets `json["kernels"]`, and returns the text. A plan for another chip has neither.
std::string report_kernels(const Compilation& compilation, const std::vector<Cause>* causes, Json& json);

}  // namespace shardwright
