// The command line, as values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/run.h"
#include "shardwright/checkpoint.h"
#include "shardwright/draft.h"
#include "shardwright/import.h"
#include "shardwright/run.h"
#include "shardwright/serving.h"

namespace shardwright::cli {

struct ViewArguments {
  /// The operands after the second, which only runs have.
  std::vector<std::filesystem::path> more;
  std::optional<std::filesystem::path> output;
  bool serve = false;
  int port = 0;
  bool no_open = false;
};

struct FitArguments {
  std::vector<std::string> chips;
  std::optional<int> slices;
  std::optional<std::filesystem::path> page;
};

struct Arguments {
  /// Such as "train". That of "checkpoint merge" is "merge".
  std::string command;
  /// A model file, a compiled folder, or a checkpoint's name.
  std::filesystem::path source;
  /// For `diff` and `view`, the second one; or the file that is appended, or also merged to.
  std::filesystem::path other;
  /// What `explain` is asked about.
  std::string name;
  /// The flags of `compile` that were given, each before its value. A compiled folder takes none.
  std::vector<std::string> compile_flags;
  std::optional<std::filesystem::path> folder;

  DraftOptions draft;
  CompileOptions compile;
  VerifyOptions verify;
  CheckOptions check;
  CalibrateOptions calibrate;
  TrainOptions train;
  Hosts hosts;
  PredictOptions predict;
  StatsOptions stats;
  ImportFileOptions importing;
  ExportOptions exporting;
  ServerOptions serve;
  AppendOptions append;
  FitArguments fit;
  ViewArguments view;
};

/// Gives nullopt after printing the help or the version. Wrong usage is a `BadInput` error.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace shardwright::cli
