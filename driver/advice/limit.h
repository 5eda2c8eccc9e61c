// What holds a plan back, by the cost model.
#pragma once

#include "codegen/compilation.h"

namespace shardwright {

/// Whether it does not fit, nearly fills its devices, or has given up speed in order to fit. What the user asked
/// for with room to spare, such as micro-batches, is no sign of that.
bool is_short_of_memory(const Compilation& compilation);

/// A sentence on time, and one on memory if that is short.
std::string describe_limit(const Compilation& compilation);

/// "34%", "2.5%"
std::string format_share(double share);

}  // namespace shardwright
