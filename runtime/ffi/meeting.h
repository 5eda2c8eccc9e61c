// Calls that all devices of a process make together.
//
// No thread waits for another device. One that comes early leaves its arrays and a future, and XLA keeps those arrays
// as they are. The last to come runs the kernel for all, on all cores, and then lets the others go on.
#pragma once

#include "runtime/ffi/frame.h"

namespace shardwright::ffi {

/// `call` is the frame's. Its attribute "channel" tells it from the program's other meetings.
void meet(const Frame& frame, KernelCall call, void (*kernel)(const KernelCall&));

/// Ends the meetings of that launch with a failure: those that are open, and any later one.
void cancel_meetings(int64_t run, const std::string& fault);

}  // namespace shardwright::ffi
