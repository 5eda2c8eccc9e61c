// Moving whole tensors between the host and a session, whatever its plan.
#pragma once

#include "checkpoint/weights.h"
#include "runtime/session.h"

namespace shardwright {

/// Gives the session all the state that the weights' mode needs: the stored, and initial values for the rest. For
/// training, it first refuses values that are not finite, since the run could not be saved. For predicting, the rows
/// of tables in host memory stay in their files, which the session keeps mapped.
void load_weights(DeviceSession& session, const WeightFile& weights);

/// A whole parameter or slot, or a table's keys, by its name in weight files.
HostArray read_tensor(DeviceSession& session, const std::string& name);
/// Refuses values that are not finite, or that an optimizer cannot go on from, before it changes any.
void write_tensor(DeviceSession& session, const std::string& name, const ArrayView& values);

}  // namespace shardwright
