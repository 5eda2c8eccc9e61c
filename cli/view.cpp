// The `view` command: showing a plan in the user's browser.

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "cli/commands.h"
#include "cli/signals.h"
#include "shardwright/viewer.h"

namespace shardwright::cli {
namespace {

namespace fs = std::filesystem;

/// Starts the program that BROWSER names, or on a desktop xdg-open, and does not wait. False if there is none.
bool open_in_browser(const std::string& address) {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value == nullptr ? "" : value);
  };
  std::string program = setting("BROWSER");
  if (program.empty() && setting("DISPLAY").empty() && setting("WAYLAND_DISPLAY").empty()) return false;
  if (program.empty()) program = "xdg-open";

  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&quiet, stream, "/dev/null", O_RDWR, 0);
  std::string argument = address;
  const std::array<char*, 3> words = {program.data(), argument.data(), nullptr};
  const int failure = posix_spawnp(nullptr, program.c_str(), &quiet, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&quiet);
  return failure == 0;
}

/// A name for a page, in a new folder that only this user can read. The browser needs it after this process has ended.
fs::path temporary_page() {
  std::string folder = (fs::temp_directory_path() / "shardwright-XXXXXX").string();
  if (mkdtemp(folder.data()) == nullptr)
    throw Error(ErrorKind::WriteFailed, folder, "cannot make this folder; name a file for the page with -o");
  return fs::path(folder) / "plan.html";
}

bool is_model_file(const fs::path& source) {
  std::error_code ignored;
  return !source.empty() && !fs::is_directory(source, ignored) && !is_plan_file(source);
}

bool holds(const fs::path& file, const std::string& text) {
  std::ostringstream stored;
  stored << std::ifstream(file).rdbuf();
  return stored.view() == text;
}

Outcome serve(const Arguments& arguments) {
  if (std::error_code ignored; !fs::is_directory(arguments.source, ignored) && is_plan_file(arguments.source)) {
    throw Error(
        ErrorKind::BadInput, arguments.source.string(),
        "planning again needs the model, and this is only its plan; give the model file or the compiled folder");
  }
  std::string address;
  const auto announce = [&](const std::string& listening) {
    address = listening;
    was_asked_to_stop();
    remark(fmt::format("Serving {} until Ctrl-C.", address));
    if (!arguments.view.no_open) open_in_browser(address);
  };
  serve_plan(open_source(arguments.source, arguments), {arguments.view.port, announce, was_asked_to_stop});
  return {"", {{"address", address}}};
}

}  // namespace

Outcome run_view(const Arguments& arguments) {
  if (arguments.view.serve) return serve(arguments);
  if (!arguments.compile_flags.empty() && !is_model_file(arguments.source) && !is_model_file(arguments.other)) {
    throw Error(ErrorKind::BadInput, arguments.compile_flags[0],
                arguments.source.string() + " is already compiled; leave the flag out, or give a model file instead");
  }
  const auto plan_of = [&](const fs::path& source) {
    return is_model_file(source) ? open_source(source, arguments).plan() : read_plan_file(source, remark);
  };
  const std::string plan = plan_of(arguments.source);
  const auto after = arguments.other.empty() ? std::nullopt : std::optional(plan_of(arguments.other));

  fs::path page = arguments.source / "plan.html";
  if (arguments.view.output || after || !holds(page, plan_page(plan))) {
    page = arguments.view.output ? *arguments.view.output : temporary_page();
    write_plan_page(page, plan, after);
  }
  page = fs::absolute(page);
  const bool opened = !arguments.view.output && !arguments.view.no_open && open_in_browser(page.string());
  return {fmt::format("{} {}\n", opened ? "Opening" : "The page is at", page.string()),
          {{"page", page.string()}, {"opened", opened}}};
}

}  // namespace shardwright::cli
