// The plan viewer: a page that shows where everything is, why, and what it costs.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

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

struct ServeOptions {
  int port = 0;  ///< 0 takes a free one.
  /// Told the page's address, once it answers.
  std::function<void(const std::string&)> on_listening;
  /// Asked several times a second. Without it, the server never stops.
  std::function<bool()> should_stop;
};

/// Serves the page on loopback, where it can plan again with other hints, another batch or another cluster.
/// It reads and writes no file, and refuses requests from other origins and for other hosts.
void serve_plan(const Compiled& compiled, const ServeOptions& options);

/// Puts what `TrainResult::profiled` measured into the plan.json and plan.html of the folder that was trained. It is an
/// error, and nothing is written, if the folder now holds another model or plan.
void store_profile(const Compiled& profiled, const std::filesystem::path& folder);

}  // namespace shardwright
