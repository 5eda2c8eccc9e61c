// Finding the PJRT plugin that a user asks for.
#pragma once

#include <optional>
#include <string>

#include "parallel/target/cluster.h"
#include "support/files.h"

namespace shardwright {

struct Backend {
  enum class Kind { Cpu, Tpu, Other };
  Kind kind;
  Path plugin;
};

/// `choice` is "cpu", "tpu" or the path of a plugin. If it is empty, the cluster's own is meant.
Backend find_backend(const std::string& choice, const Cluster& cluster);

/// "8 CPU devices"
std::string describe_devices(const Backend& backend, int64_t devices);

/// libtpu is loaded to execute only where there is a TPU: elsewhere it would go looking for one over the network.
void require_hardware(const Backend& backend);

/// A variable that is set, and not empty.
std::optional<std::string> environment(const char* name);

}  // namespace shardwright
