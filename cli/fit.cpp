// The `fit` command, and its page.

#include <fmt/format.h>

#include "cli/commands.h"
#include "shardwright/viewer.h"

namespace shardwright::cli {
namespace {

/// Enough to see where more chips stop paying.
constexpr int kSlicesOfAChart = 6;

std::vector<std::filesystem::path> files_read_by_fit(const Arguments& arguments) {
  std::vector<std::filesystem::path> files(arguments.fit.chips.begin(), arguments.fit.chips.end());
  files.insert(files.end(),
               {arguments.source, arguments.compile.hints.value_or(""), arguments.compile.stats.value_or("")});
  return files;
}

}  // namespace

Outcome run_fit(const Arguments& arguments) {
  const std::optional<std::filesystem::path>& page = arguments.fit.page;
  if (page) check_page_file(*page, files_read_by_fit(arguments));
  FitOptions options{arguments.fit.chips, arguments.compile, remark};
  options.slices = arguments.fit.slices.value_or(page ? kSlicesOfAChart : options.slices);
  const Report report = fit(arguments.source, options);
  Outcome outcome{report.text, Json::parse(report.json)};
  if (!page) {
    outcome.text += "\n-o FILE.html writes a page with a chart of the step against the chips.\n";
    return outcome;
  }
  write_file(*page, fit_page(report.json));
  const std::string written = std::filesystem::absolute(*page).string();
  outcome.text += fmt::format("\nThe page is at {}\n", written);
  outcome.members["page"] = written;
  return outcome;
}

}  // namespace shardwright::cli
