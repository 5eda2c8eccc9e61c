// Google's TPU compiler, without a TPU.
#pragma once

#include <string>

#include "runtime/inspection.h"

namespace shardwright {

/// Compiles a program for the cluster's slice. A refusal is a `Backend` error.
///
/// libtpu is loaded in a child process, so that a crash becomes a message. The child leaves the network where the
/// system lets it, and libtpu is always told not to ask the cloud's metadata server.
Inspection compile_for_tpu(const Backend& libtpu, const Cluster& cluster, const std::string& stablehlo,
                           const std::vector<Sizes>& arenas);

}  // namespace shardwright
