// Turning SIGINT and SIGTERM into a request to stop.
#pragma once

namespace shardwright::cli {

/// From its first call on, the first of those signals is only noted. A second one ends the process.
bool was_asked_to_stop();

/// The signal that was noted, or 0.
int noted_signal();

}  // namespace shardwright::cli
