// Pages for plans that are stored.

#include <algorithm>
#include <array>

#include "codegen/decisions.h"
#include "driver/folder.h"
#include "driver/options.h"
#include "shardwright/viewer.h"
#include "support/json.h"
#include "viewer/page.h"

namespace shardwright {
namespace {

constexpr std::array kShownSections = {"model",  "predicted",  "baselines", "work",  "collectives",
                                       "memory", "timeline",   "owners",    "links", "groups",
                                       "tables", "parameters", "graph"};

void check_viewable(const std::string& plan, const std::string& source) {
  const Document file(plan, source, kLargestStoredBytes);
  file.root.check_format(kPlanFormat);
  const std::optional<Field> report = file.root.optional("report");
  const auto lacks = [&](const char* key) { return !report->optional(key); };
  if (!report || std::ranges::any_of(kShownSections, lacks)) {
    bad_input(source,
              "it lacks the report that the viewer shows; give its folder, with model.json in it, or write "
              "it anew with: shardwright compile MODEL --plan FILE -o DIR");
  }
}

}  // namespace

bool is_plan_file(const Path& path) {
  const Document file(path, kLargestStoredBytes);
  return file.json->contains("mesh") && !file.json->contains("nodes");
}

std::string read_plan_file(const Path& path, const MessageHandler& on_message) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  const Path file = is_folder ? path / "plan.json" : path;
  if (is_folder && (std::filesystem::exists(path / "model.json", ignored) || !std::filesystem::exists(file, ignored)))
    return open_compiled(path, on_message).plan();
  const std::string text = read_text(file, kLargestStoredBytes);
  check_viewable(text, file.string());
  // Without a byte order mark, which a browser would not take for JSON.
  return text.substr(text.find('{'));
}

std::string plan_page(const std::string& plan, const std::optional<std::string>& after) {
  check_viewable(plan, "the plan");
  if (!after) return make_page({plan});
  check_viewable(*after, "the second plan");
  return make_page({plan, *after});
}

void write_plan_page(const Path& file, const std::string& plan, const std::optional<std::string>& after) {
  write_text(file, plan_page(plan, after));
}

void check_page_file(const Path& file, const std::vector<Path>& sources) {
  for (const Path& source : sources) {
    if (std::error_code ignored; std::filesystem::equivalent(file, source, ignored))
      bad_input(file.string(), "the page is made from it, and it would be lost; choose another name");
  }
  check_writable(file);
}

void store_profile(const Compiled& profiled, const Path& folder) {
  const Compiled stored = open_compiled(folder);
  const Compilation &now = stored.internals(), &before = profiled.internals();
  if (now.model.text != before.model.text || decisions_json(now) != decisions_json(before))
    bad_input(folder.string(), "its model or plan has changed since the run began; profile it again");
  const std::string plan = plan_with_stored_advice(before, folder);
  StagedFolder staged(folder);
  staged.write("plan.json", plan);
  staged.write("plan.html", make_page({plan}));
  staged.commit();
}

}  // namespace shardwright
