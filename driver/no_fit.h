// Telling a user that a model does not fit: by how much, and what would help.
#pragma once

#include <string>

#include "parallel/partition.h"

namespace shardwright {

/// "tables 12.17 GiB, optimizer state 97.4 MiB, ..."
std::string describe_memory(const MemoryUse& memory);

std::string describe_shortfall(const Partitioned& smallest);

/// Throws a `NoFit` error. Each way out that it offers has been searched, and fits.
[[noreturn]] void refuse_as_too_large(const Model& model, const Cluster& cluster, const std::string& reason);

}  // namespace shardwright
