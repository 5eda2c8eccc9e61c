// Timing the parts of a step.
#pragma once

#include "runtime/session.h"

namespace shardwright {

/// The seconds of each `StepPart`, run alone. It trains on the batch several times, so the state is of no use
/// afterwards.
std::map<std::string, double> time_parts(DeviceSession& session, const Batch& batch);

}  // namespace shardwright
