// The `shardwright` command: its output, and its exit status.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardwright/runtime.h"

namespace shardwright::cli {

/// For `jax.distributed.initialize`.
struct Hosts {
  std::optional<std::string> coordinator;
  std::optional<int> processes;
  std::optional<int> process;
};

using JaxOpener = std::function<std::shared_ptr<Runtime>(const Hosts&)>;

/// Writes model.json and weights.safetensors into the folder, and returns what was not carried over.
using TorchImporter = std::function<std::vector<std::string>(
    const std::filesystem::path& file, const std::filesystem::path& folder, std::optional<std::int64_t> batch)>;

int run(int argc, const char* const* argv, const JaxOpener& open_jax = {}, const TorchImporter& import_torch = {});

}  // namespace shardwright::cli
