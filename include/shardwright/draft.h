// A first model for some data files, as the `init` command writes it. Failures are `shardwright::Error`s.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "shardwright/run.h"

namespace shardwright {

struct DraftOptions {
  std::vector<std::filesystem::path> data;  ///< Files, folders and patterns.
  std::string label;                        ///< The column to predict.
  /// "classes" or "number", for a label that could be either. By default its name and its values decide.
  std::optional<std::string> task = {};
  TextOptions text = {};                  ///< These go into the model's `data`,
  std::vector<std::string> columns = {};  ///< and so do the names for a file without a header: c1, c2, ... by default.
  std::vector<std::string> ignore = {};   ///< Columns to leave out. `*` stands for any text.
  std::vector<std::string> trust = {};    ///< Columns to use although they give the label away.
  std::optional<std::int64_t> batch = {};
  /// Files of up to that many bytes together are read whole. Of larger ones, that much is read, in pieces far apart.
  std::int64_t max_bytes = std::int64_t{1} << 30;
  /// It appears whole or not at all. It may not be one of the data files, nor exist without `force`.
  std::optional<std::filesystem::path> output = {};
  bool force = false;
};

struct DraftedColumn {
  std::string name;
  /// "label", "number", "category", "id", "bag", "vector", "time", "weights", "fields" or "left out".
  std::string kind;
  std::string reason;
};

struct DraftedModel {
  std::string model;  ///< The text of a model file. It has been loaded.
  std::vector<DraftedColumn> columns;
  std::vector<std::string> warnings;
  std::string text;  ///< For people: the columns, the model's size, and the command that trains it.
  std::string json;  ///< All of this as one object.
};

/// Tells what each column holds, and makes a DCN-v2 that predicts the label from the others. It needs no device.
DraftedModel draft_model(const DraftOptions& options);

}  // namespace shardwright
