// The `shardwright` command: its output, and its exit status.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "shardwright/runtime.h"

namespace shardwright::cli {

/// For `jax.distributed.initialize`.
struct Hosts {
  std::optional<std::string> coordinator;
  std::optional<int> processes;
  std::optional<int> process;
};

using JaxOpener = std::function<std::shared_ptr<Runtime>(const Hosts&)>;

int run(int argc, const char* const* argv, const JaxOpener& open_jax = {});

}  // namespace shardwright::cli
