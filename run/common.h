// What the runs in this folder share.
#pragma once

#include <string>

#include "data/feed.h"
#include "runtime/backend.h"
#include "shardwright/run.h"

namespace shardwright {

inline void tell(const MessageHandler& handler, const std::string& message) {
  if (handler) handler(message);
}

/// "8 CPU devices"
std::string describe_devices(const Backend& backend, int64_t devices);

/// Fails before any work is done if `path` cannot be written, or is one of `inputs`.
void check_output_file(const Path& path, const std::vector<Path>& inputs);

/// Every file that the data is read from.
std::vector<Path> paths_of(const Dataset& data);

/// The devices counted `count` entries out of range in these samples. This names the first.
[[noreturn]] void refuse_out_of_range(const std::vector<NodeId>& nodes, const Dataset& data, const Samples& samples,
                                      int64_t count);

/// "from a.csv: line 2 to a.csv: line 513"
std::string describe_span(const Dataset& data, const Samples& samples);

}  // namespace shardwright
