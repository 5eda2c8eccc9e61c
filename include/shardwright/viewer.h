// The plan viewer: a page that shows where everything is, why, and what it costs.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shardwright/compiler.h"

namespace shardwright {

/// The text of plan.json for a compiled folder, priced again so that edits show, or for a plan.json on its own.
std::string read_plan_file(const std::filesystem::path& path, const MessageHandler& on_message = {});

/// Whether the file is a plan.json, and not a model.
bool is_plan_file(const std::filesystem::path& path);

/// One HTML file that makes no request, from the text of a plan.json. With `after`, it compares the two.
std::string plan_page(const std::string& plan, const std::optional<std::string>& after = {});

/// Writes that page.
void write_plan_page(const std::filesystem::path& file, const std::string& plan,
                     const std::optional<std::string>& after = {});

/// Charts of the step against the number of chips, from the `json` of `fit`'s report. `source` names it in errors.
std::string fit_page(const std::string& report, const std::string& source = "the report");

/// Whether the file holds such a report, as `fit --json` prints it.
bool is_fit_report(const std::filesystem::path& path);

/// Charts of the loss, the held-out metrics and the speed of runs, side by side, from their `TrainOptions::metrics`
/// files. A run may still be going on.
std::string runs_page(const std::vector<std::filesystem::path>& files);

/// Whether the file is meant as such a one, by its name or its first line.
bool is_metrics_file(const std::filesystem::path& path);

/// Fails now if a page could not be written to `file` later, or would replace one of the files that it is made from.
void check_page_file(const std::filesystem::path& file, const std::vector<std::filesystem::path>& sources);

struct ServeOptions {
  int port = 0;  ///< 0 takes a free one.
  /// Told the page's address, once it answers. That has a secret token, without which every request is refused.
  std::function<void(const std::string&)> on_listening;
  /// Asked several times a second. Without it, the server never stops.
  std::function<bool()> should_stop;
  /// As in `CompileOptions`, for the plans that the page asks for.
  MemoryJudge judge = {};
  /// How the `compile` command that the page offers names the model. Without them, the page offers the model's file
  /// too.
  std::vector<std::string> model_words = {};
  /// A command that starts this server, less its `--port`. The page shows it if the server has stopped.
  std::vector<std::string> restart_words = {};
};

/// Serves the page on loopback, where it can plan again with other hints, another batch, another cluster or a
/// changed model. No request makes it read or write a file of the user's. It refuses requests from other origins and
/// for other hosts.
void serve_plan(const Compiled& compiled, const ServeOptions& options);

/// Puts what `TrainResult::profiled` measured into the plan.json and plan.html of the folder that was trained. It is an
/// error, and nothing is written, if the folder now holds another model or plan.
void store_profile(const Compiled& profiled, const std::filesystem::path& folder);

}  // namespace shardwright
