#include "checkpoint/run_folder.h"

#include <regex>

#include <ranges>
#include <set>
#include "checkpoint/index.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

/// By run and step.
std::map<std::pair<int64_t, int64_t>, Path> list_checkpoints(const Path& folder) {
  static const std::regex kName(R"(run-(\d{1,9})-step-(\d{1,10}))");
  std::map<std::pair<int64_t, int64_t>, Path> all;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (std::smatch found; std::regex_match(name, found, kName) && entry.is_directory(ignored))
      all[{std::stoll(found[1]), std::stoll(found[2])}] = entry;
  }
  return all;
}

Path run_lock_file(const Path& folder) {
  std::error_code ignored;
  if (folder.empty() || (fs::exists(folder, ignored) && !fs::is_directory(folder, ignored)))
    bad_input(folder.string(), "it is not a folder; choose another name, or end it in .safetensors for one file");
  if (fs::exists(folder / kIndexName, ignored))
    bad_input(folder.string(),
              "it is itself one checkpoint, or has another {}; save to a folder of its own, and start from this one "
              "with --init",
              kIndexName);
  return folder / ".lock";
}

}  // namespace

std::optional<Path> newest_checkpoint(const Path& folder) {
  const auto all = list_checkpoints(folder);
  return all.empty() ? std::nullopt : std::optional(all.rbegin()->second);
}

std::optional<Path> chosen_checkpoint(const Path& folder) {
  const auto all = list_checkpoints(folder);
  if (all.empty()) return std::nullopt;
  const auto& [key, newest] = *all.rbegin();
  if (std::error_code ignored; !fs::exists(newest / kIndexName, ignored)) return newest;
  const std::optional<RunPosition> run = read_index_alone(newest).run;
  if (!run || !run->best) return newest;
  const auto best = all.find({key.first, run->best->step});
  if (best == all.end()) {
    fail(ErrorKind::NotFound, folder.string(),
         "its run was best after step {}, and that checkpoint is missing; put it back, or name another, such as {}",
         run->best->step, newest.string());
  }
  return best->second;
}

RunFolder::RunFolder(const Path& folder, bool resumes)
    : folder_(folder), lock_(run_lock_file(folder), FileLock::Kind::ExclusiveOrFail) {
  remove_leftovers(folder);
  if (const auto all = list_checkpoints(folder); !all.empty()) run_ = all.rbegin()->first.first + (resumes ? 0 : 1);
}

std::optional<Path> RunFolder::last() const {
  const auto all = list_checkpoints(folder_);
  return all.empty() || all.rbegin()->first.first != run_ ? std::nullopt : std::optional(all.rbegin()->second);
}

bool RunFolder::is_past(int64_t step) const {
  const auto all = list_checkpoints(folder_);
  return all.upper_bound({run_, step}) != all.end();
}

Path RunFolder::path_of(int64_t step) const { return folder_ / fmt::format("run-{}-step-{:08}", run_, step); }

void RunFolder::keep_last(int64_t keep) const {
  auto own = list_checkpoints(folder_);
  std::erase_if(own, [&](const auto& entry) { return entry.first.first != run_; });
  // The newest go first, so that no crash leaves a delta without its parent.
  std::set<std::string> needed;
  for (const Path& path : own | std::views::values | std::views::reverse) {
    if (keep-- <= 0 && !needed.contains(path.filename())) {
      discard_folder(path);
      continue;
    }
    try {
      const Index index = read_index_alone(path);
      if (index.parent) needed.insert(index.parent->name);
      if (index.run && index.run->best && path == own.rbegin()->second)
        needed.insert(path_of(index.run->best->step).filename());
    } catch (const Error&) {
      return;  // It may need any of the others.
    }
  }
}

}  // namespace shardwright
