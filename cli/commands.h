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
  bool ends_by_signal = false;  ///< A signal is its ordinary end, and no failure.
};

/// Progress and remarks go to standard error as it runs.
Outcome run_command(Arguments arguments);

Outcome run_check(const Compiled& compiled, CheckOptions options);
Outcome run_fit(const Arguments& arguments);
Outcome run_view(const Arguments& arguments);
Outcome run_export(const std::filesystem::path& model, ExportOptions options);
Outcome run_serve(const std::filesystem::path& folder, ServerOptions options);
Outcome run_import(const Arguments& arguments);

/// Whether the command is to import a .pt2 file, which only Python can read.
bool imports_from_torch(const Arguments& arguments);
Outcome run_torch_import(const Arguments& arguments, const TorchImporter& import_torch);

std::string plural(std::int64_t count, std::string_view noun);
std::string metrics_text(const Metrics& metrics);

/// On standard error.
void remark(const std::string& message);

/// Opens a compiled folder, or compiles a model file with the flags that were given.
Compiled open_source(const std::filesystem::path& source, const Arguments& arguments);

}  // namespace shardwright::cli
