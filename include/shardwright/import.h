// Models and plans of other systems, in our formats. Failures are `shardwright::Error`s.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shardwright/error.h"

namespace shardwright {

struct ImportOptions {
  /// For a model: the global batch, instead of the file's. TorchRec's tables have none, and get 4,096 without it.
  std::optional<std::int64_t> batch;
  /// For a plan: the text of the model whose tables it places. A plan whose tables have no names needs it.
  std::optional<std::string> model_json;
  /// Names `model_json` in errors.
  std::string model_source = "model";
};

struct Imported {
  std::string from;  ///< "hugectr", "torchrec_tables" or "torchrec_plan".
  std::string kind;  ///< "model" or "hints".
  std::string json;  ///< The text of a model file or of a hints file.
  /// One line for each setting that was left out, or that was absent and had to be assumed.
  std::vector<std::string> not_carried_over;
};

/// Converts a HugeCTR model, TorchRec's table configs or a TorchRec plan, whichever the JSON text holds.
///
/// Nothing is skipped: what would change the computed function is an error, and the rest is in `not_carried_over`.
/// A model that is returned has been loaded. `source` names the text in errors.
Imported import_json(std::string_view text, const std::string& source, const ImportOptions& options = {});

struct ImportFileOptions {
  std::optional<std::int64_t> batch;
  std::optional<std::filesystem::path> model;   ///< A model file, or a compiled folder.
  std::optional<std::filesystem::path> output;  ///< It appears whole or not at all, and may not be one of the inputs.
};

/// The same, from a file and to one.
Imported import_file(const std::filesystem::path& file, const ImportFileOptions& options = {});

/// For an importer of one's own: a model, laid out as the others write theirs, without its defaults. It has been
/// loaded.
std::string model_text(std::string_view json, const std::string& source);

/// The file appears whole or not at all.
void write_file(const std::filesystem::path& file, std::string_view text);

}  // namespace shardwright
