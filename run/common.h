// What the runs in this folder share.
#pragma once

#include <string>

#include "runtime/backend.h"
#include "runtime/dataset.h"
#include "shardwright/run.h"

namespace shardwright {

inline void tell(const MessageHandler& handler, const std::string& message) {
  if (handler) handler(message);
}

/// "8 CPU devices"
std::string describe_devices(const Backend& backend, int64_t devices);

/// Fails before any work is done if `path` is not a .safetensors name, or cannot be written, or is one of `inputs`.
void check_output_file(const Path& path, const std::vector<Path>& inputs);

/// The devices counted `count` entries out of range in `batch`, which starts at sample `first`. This names the first.
[[noreturn]] void refuse_out_of_range(const Model& model, const std::vector<NodeId>& nodes, const Dataset& data,
                                      const Batch& batch, int64_t first, int64_t count);

}  // namespace shardwright
