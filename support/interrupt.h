// The places where a long call can be ended.
#pragma once

namespace shardwright {

/// It may throw whatever the caller's `InterruptScope` does. It is cheap, and does nothing on other threads.
void allow_interrupt();

}  // namespace shardwright
