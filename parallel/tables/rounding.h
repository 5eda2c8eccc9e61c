// The noise that rounds the updates of a table in bfloat16. It follows from where an element is in the whole table.
#pragma once

#include "parallel/plan/context.h"

namespace shardwright {

/// [m, the group's width], unsigned, for [m] of the group's rows on this device.
Value rounding_noise(const LoweringContext& context, const DeviceData& device, int64_t group, Value rows,
                     Value steps_done);

}  // namespace shardwright
