// Each command: a call to the library, and its result in words and as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "cli/arguments.h"

namespace shardwright::cli {

using Json = nlohmann::ordered_json;

struct Outcome {
  std::string text;
  Json members = Json::object();
  /// Set where the command ran to its end, and what it checked did not hold.
  std::string failure;
};

/// Progress and remarks go to standard error as it runs.
Outcome run_command(Arguments arguments);

Outcome run_check(const Compiled& compiled, CheckOptions options);
Outcome run_view(const Arguments& arguments);

std::string plural(std::int64_t count, std::string_view noun);

/// On standard error.
void remark(const std::string& message);

/// Opens a compiled folder, or compiles a model file with the flags that were given.
Compiled open_source(const std::filesystem::path& source, const Arguments& arguments);

}  // namespace shardwright::cli
