// Telling a user that a model does not fit: by how much, and what would help.
#pragma once

#include <optional>
#include <string>

#include "strategies/search.h"

namespace shardwright {

const Choices<int64_t MemoryUse::*>& memory_parts();

/// "tables 12.17 GiB, optimizer state 97.4 MiB, ..."
std::string describe_memory(const MemoryUse& memory);

std::string describe_shortfall(const Partitioned& smallest);

/// Of the tables and their optimizer state, without padding.
double table_bytes(const Model& model);
/// Whether that alone is too much, with no more tables on the host than are pinned there.
bool outgrows_devices(const Model& model, const Cluster& cluster, const Hints& hints);

/// What the searches ran into.
struct Obstacles {
  std::string on_devices;
  std::string with_host;  ///< Empty if no more tables could go there.
};

/// A model that keeps its tables in less memory, and how to say so: "with the tables in bfloat16".
struct LeanerModel {
  Model model;
  std::string words;
};

/// With every table in bfloat16 that may be. It is absent where that changes none.
std::optional<LeanerModel> in_bfloat16(Model model);

/// Throws a `NoFit` error. Each way out that it offers has been searched, and fits. If a compiler has
/// made the `cluster` keep memory in reserve, `whole_bytes` is what its devices really have.
[[noreturn]] void refuse_as_too_large(const Model& model, const Cluster& cluster, const Hints& hints,
                                      std::optional<Baseline> only, const Obstacles& obstacles,
                                      std::optional<int64_t> whole_bytes = std::nullopt);

}  // namespace shardwright
