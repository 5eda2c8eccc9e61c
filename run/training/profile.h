// Timing the parts of a step.
#pragma once

#include "runtime/session.h"

namespace shardwright {

/// Times a whole step, and each `ProfileRegion` run alone. It trains on the batch several times, so the state is of no
/// use afterwards.
Measurement time_parts(DeviceSession& session, const Batch& batch);

}  // namespace shardwright
