// Questions about plans: why this one, what changed, and what a model fits on. All figures are predicted.
#pragma once

#include <string>
#include <vector>

#include "shardwright/compiler.h"

namespace shardwright {

struct Report {
  std::string text;  ///< For people.
  std::string json;  ///< One object, for scripts.
};

/// How each table and dense parameter came to its place, and what causes each collective.
///
/// With the name of a table, a dense parameter or a node: its runners-up and what each would cost, what is illegal and
/// why, and a hint that pins it.
Report explain(const Compiled& compiled, const std::string& name = "");

/// What moved from `before` to `after`, and the change in time and memory.
Report diff(const Compiled& before, const Compiled& after);

struct FitOptions {
  /// Names of chips, or paths of their profiles. The default is every built-in accelerator.
  std::vector<std::string> chips;
  /// Its `cluster`, `strategy` and `plan` must be absent.
  CompileOptions compile;
  MessageHandler on_message;
  /// How many slices of each chip are planned from the smallest that holds the model on, each twice the one before.
  int slices = 4;
};

/// For each chip, the smallest slice that holds the model, and the step on that slice and on larger ones.
/// If no chip has such a slice, that is a `NoFit` error. `fit_page` in viewer.h draws the report.
Report fit(const std::filesystem::path& model, const FitOptions& options = {});

}  // namespace shardwright
