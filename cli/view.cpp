// The `view` command: showing a plan, runs or the report of `fit` in the user's browser.

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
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
fs::path temporary_page(const std::string& name) {
  std::string folder = (fs::temp_directory_path() / "shardwright-XXXXXX").string();
  if (mkdtemp(folder.data()) == nullptr)
    throw Error(ErrorKind::WriteFailed, folder, "cannot make this folder; name a file for the page with -o");
  return fs::path(folder) / name;
}

bool is_model_file(const fs::path& source) {
  std::error_code ignored;
  return !source.empty() && !fs::is_directory(source, ignored) && !is_plan_file(source);
}

std::string text_in(const fs::path& file) {
  std::ostringstream stored;
  stored << std::ifstream(file).rdbuf();
  return std::move(stored).str();
}

/// The command that serves the same first plan.
std::vector<std::string> serving_words(const Arguments& arguments) {
  std::vector<std::string> words = {"shardwright", "view", arguments.source.string()};
  words.insert(words.end(), arguments.compile_flags.begin(), arguments.compile_flags.end());
  words.emplace_back("--serve");
  if (arguments.view.no_open) words.emplace_back("--no-open");
  return words;
}

/// Any user can read a program's arguments, so the browser is given a private page that leads on to the address.
fs::path write_way_to(const std::string& address) {
  const fs::path page = temporary_page("open.html");
  write_file(page, fmt::format(R"(<!doctype html><meta http-equiv="refresh" content="0;url={0}"><a href="{0}">{0}</a>)",
                               address));
  return page;
}

Outcome serve(const Arguments& arguments) {
  if (std::error_code ignored; !fs::is_directory(arguments.source, ignored) && is_plan_file(arguments.source)) {
    throw Error(
        ErrorKind::BadInput, arguments.source.string(),
        "planning again needs the model, and this is only its plan; give the model file or the compiled folder");
  }
  std::string address;
  fs::path way;
  const auto announce = [&](const std::string& listening) {
    address = listening;
    was_asked_to_stop();
    remark(fmt::format("Serving {} until Ctrl-C.", address));
    if (!arguments.view.no_open) open_in_browser((way = write_way_to(address)).string());
  };
  const Compiled compiled = open_source(arguments.source, arguments);
  ServeOptions options{arguments.view.port, announce, was_asked_to_stop, arguments.compile.judge};
  options.model_words = {
      (fs::is_directory(arguments.source) ? arguments.source / "model.json" : arguments.source).string()};
  if (arguments.compile.stats)
    options.model_words.insert(options.model_words.end(), {"--stats", arguments.compile.stats->string()});
  options.restart_words = serving_words(arguments);
  serve_plan(compiled, options);
  if (std::error_code ignored; !way.empty()) fs::remove_all(way.parent_path(), ignored);
  return {"", {{"address", address}}};
}

/// `name` is that of a temporary page.
fs::path write_page(const std::string& page, const std::string& name, const ViewArguments& view) {
  const fs::path file = view.output ? *view.output : temporary_page(name);
  write_file(file, page);
  return file;
}

fs::path page_of_plans(const Arguments& arguments) {
  if (!arguments.compile_flags.empty() && !is_model_file(arguments.source) && !is_model_file(arguments.other)) {
    throw Error(ErrorKind::BadInput, arguments.compile_flags[0],
                arguments.source.string() + " is already compiled; leave the flag out, or give a model file instead");
  }
  const auto plan_of = [&](const fs::path& source) {
    return is_model_file(source) ? open_source(source, arguments).plan() : read_plan_file(source, remark);
  };
  const std::string plan = plan_of(arguments.source);
  const auto after = arguments.other.empty() ? std::nullopt : std::optional(plan_of(arguments.other));
  const std::string page = plan_page(plan, after);
  const fs::path own = arguments.source / "plan.html";
  return !arguments.view.output && text_in(own) == page ? own : write_page(page, "plan.html", arguments.view);
}

/// `what` is the file's kind.
void refuse_planning_flags(const Arguments& arguments, const fs::path& file, std::string_view what) {
  if (!arguments.view.serve && arguments.compile_flags.empty()) return;
  throw Error(ErrorKind::BadInput, arguments.view.serve ? "--serve" : arguments.compile_flags[0],
              fmt::format("it is for planning a model, and {} is {}; leave the flag out", file.string(), what));
}

/// Absent if the sources are plans.
std::optional<fs::path> page_of_charts(const Arguments& arguments, const std::vector<fs::path>& sources) {
  if (const auto run = std::ranges::find_if(sources, is_metrics_file); run != sources.end()) {
    for (const fs::path& source : sources) {
      if (std::error_code ignored; is_metrics_file(source) || !fs::exists(source, ignored)) continue;
      throw Error(ErrorKind::BadInput, source.string(),
                  fmt::format("it is not a file of train --metrics, as {} is; a page shows either runs or plans, so "
                              "view them one after the other",
                              run->string()));
    }
    refuse_planning_flags(arguments, *run, "the record of a run");
    return write_page(runs_page(sources), "runs.html", arguments.view);
  }
  const auto report = std::ranges::find_if(sources, is_fit_report);
  if (report == sources.end()) return std::nullopt;
  if (sources.size() > 1)
    throw Error(ErrorKind::BadInput, report->string(), "it is a report of fit, which is not compared; view it alone");
  refuse_planning_flags(arguments, *report, "a report of fit");
  return write_page(fit_page(text_in(*report), report->string()), "fit.html", arguments.view);
}

}  // namespace

Outcome run_view(const Arguments& arguments) {
  std::vector<fs::path> sources = {arguments.source};
  if (!arguments.other.empty()) sources.push_back(arguments.other);
  sources.insert(sources.end(), arguments.view.more.begin(), arguments.view.more.end());
  if (arguments.view.output) check_page_file(*arguments.view.output, sources);

  const std::optional<fs::path> charts = page_of_charts(arguments, sources);
  if (!charts && !arguments.view.more.empty()) {
    throw Error(ErrorKind::BadInput, arguments.view.more[0].string(),
                "it is one too many; give one or two plans, or any number of files of train --metrics");
  }
  if (arguments.view.serve) return serve(arguments);
  const fs::path page = fs::absolute(charts ? *charts : page_of_plans(arguments));
  const bool opened = !arguments.view.output && !arguments.view.no_open && open_in_browser(page.string());
  return {fmt::format("{} {}\n", opened ? "Opening" : "The page is at", page.string()),
          {{"page", page.string()}, {"opened", opened}}};
}

}  // namespace shardwright::cli
