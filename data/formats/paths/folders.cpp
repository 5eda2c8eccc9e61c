// The data files of a folder or a pattern, without the side files that their writers leave.
#include <algorithm>
#include <cstring>
#include <set>

#include "data/formats/formats.h"
#include "data/formats/paths/paths.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

/// With day_2 before day_10.
void sort_naturally(std::vector<Path>& paths) {
  std::ranges::sort(paths, [](const Path& a, const Path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
}

/// Hugging Face keeps what `map`, `filter` and `shuffle` make of a data set in its folder, which has its rows again.
bool is_cached_copy(const Path& path) {
  return path.filename().string().starts_with("cache-") && path.extension() == ".arrow" &&
         fs::exists(path.parent_path() / "dataset_info.json");
}

bool is_prose(const Path& path) {
  const std::string name = lower_case(path.filename().string());
  return (name.starts_with("readme") || name.starts_with("license") || name.starts_with("licence")) &&
         !format_by_ending(path);
}

/// What Spark, Dask and NVTabular write beside their data, and others whose endings are never those of data.
bool is_side_file(const Path& path) {
  static const Names kNames = {"_metadata", "_common_metadata", "_metadata.json", "_file_list.txt"};
  static const Names kEndings = {".crc", ".pbtxt", ".md", ".yaml", ".yml", ".py", ".ipynb", ".pdf", ".md5", ".sha256"};
  return contains(kNames, path.filename().string()) || contains(kEndings, lower_case(path.extension().string())) ||
         is_cached_copy(path);
}

/// Such as _SUCCESS and _temporary/. A partition's key may start with _ too.
bool is_hidden(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename().string();
  return name.starts_with('.') || (name.starts_with('_') && !(entry.is_directory() && contains(name, '=')));
}

bool ends_in_json(const Path& path) {
  return lower_case(path.extension().string()) == ".json" && !fs::is_directory(path);
}

/// Settings are one object, on one line or on many. So is a file of one row, which its keys give away.
bool holds_json_rows(const Path& path, const Wanted& wanted) {
  if (path.filename().string().starts_with("part-")) return true;
  const DataFile file = identify(path, std::nullopt);
  const std::string start = unpacked_start(file, 1 << 20);
  const auto after = [&](size_t place) { return std::min(start.find_first_not_of(" \t\r\n", place), start.size()); };
  const size_t first = after(0);
  // An array of rows is data, which its reader refuses.
  if (start[first] == '[') return start[after(first + 1)] == '{';
  if (start[first] != '{') return false;
  if (start.find("\n{", first) != std::string::npos) return true;
  try {
    const ColumnNames names(json_lines_columns(file));
    return std::ranges::any_of(wanted.columns, [&](const std::string& name) { return names.has(name); }) ||
           start.size() > 1 << 20;
  } catch (const Error&) {
    return false;
  }
}

/// Beside data of another format, .json files describe it.
void drop_json_side_files(std::vector<Path>& paths, const Wanted& wanted, Tally& tally) {
  const bool all_are_json = std::ranges::all_of(paths, [](const Path& path) {
    return format_by_ending(path) == FileFormat::JsonLines || is_side_file(path) || is_prose(path);
  });
  std::vector<Path> data, others;
  for (const Path& path : paths)
    (!ends_in_json(path) || is_side_file(path) || (all_are_json && holds_json_rows(path, wanted)) ? data : others)
        .push_back(path);
  // Their reader tells what is wrong with them.
  if (data.empty()) return;
  for (const Path& path : others) tally.add(Note::UnusedFiles, path.string(), 1);
  paths = std::move(data);
}

std::vector<Path> files_in(const Path& folder, const Wanted& wanted, Tally& tally) {
  std::vector<Path> paths;
  for (fs::recursive_directory_iterator next(folder), end; next != end; ++next) {
    const Path& path = next->path();
    const bool is_folder = next->is_directory();
    if (is_hidden(*next) && (is_folder || !is_side_file(path))) {
      next.disable_recursion_pending();
    } else if (is_folder ? next->is_symlink() : is_side_file(path) || is_prose(path)) {
      tally.add(Note::UnusedFiles, path.string(), 1);
    } else if (!is_folder) {
      paths.push_back(path);
    }
  }
  if (paths.empty()) bad_input(folder.string(), "the folder has no data files; check the path");
  sort_naturally(paths);
  drop_json_side_files(paths, wanted, tally);
  // Or a model would be trained on its test rows.
  if (fs::exists(folder / "dataset_dict.json") && paths.front().parent_path() != paths.back().parent_path())
    bad_input(folder.string(), "it holds several splits of a Hugging Face data set; name those to read, such as {}",
              (fs::exists(folder / "train") ? folder / "train" : paths.back().parent_path()).string());
  return paths;
}

/// Such a table keeps the files of rows that were changed or deleted, and only its log tells which those are.
void refuse_logged_tables(const std::vector<Path>& paths) {
  std::set<Path> checked;
  for (const Path& path : paths) {
    if (format_by_ending(path) != FileFormat::Parquet) continue;
    for (Path folder = fs::absolute(path).lexically_normal().parent_path(); checked.insert(folder).second;
         folder = folder.parent_path()) {
      std::error_code error;
      std::string kind;
      if (fs::is_directory(folder / "_delta_log", error)) kind = "a Delta Lake";
      if (fs::is_directory(folder / ".hoodie", error)) kind = "a Hudi";
      if (folder.filename() == "data") {
        for (const fs::path& entry : fs::directory_iterator(folder.parent_path() / "metadata", error)) {
          if (entry.string().ends_with(".metadata.json")) kind = "an Iceberg";
        }
      }
      if (kind.empty()) continue;
      bad_input(path.string(),
                "it belongs to {} table, whose folder also holds rows that were changed or deleted; export the table "
                "as plain Parquet, or name its current files one by one",
                kind);
    }
  }
}

}  // namespace

std::vector<Path> data_paths(const Path& given, const Wanted& wanted, Tally& tally) {
  if (fs::exists(given) && !fs::is_directory(given)) return {given};
  std::vector<Path> matches = fs::exists(given) ? std::vector{given} : glob_paths(given), paths;
  if (matches.empty()) bad_input(given.string(), "cannot read it: no file has that name; check the path");
  sort_naturally(matches);
  // A pattern that starts with a wildcard stands for what its folder does.
  const std::string last = (given.has_filename() ? given : given.parent_path()).filename().string();
  const bool takes_any = last.starts_with('*') && !fs::exists(given);
  if (takes_any) {
    std::erase_if(matches, [](const Path& match) {
      return is_hidden(fs::directory_entry(match.has_filename() ? match : match.parent_path())) && !is_side_file(match);
    });
  }
  if (last == "*") drop_json_side_files(matches, wanted, tally);
  for (const Path& match : matches) {
    if (fs::is_directory(match)) {
      const std::vector<Path> own = files_in(match, wanted, tally);
      paths.insert(paths.end(), own.begin(), own.end());
    } else if (is_side_file(match) || (last == "*" && is_prose(match))) {
      tally.add(Note::UnusedFiles, match.string(), 1);
    } else {
      paths.push_back(match);
    }
  }
  if (paths.empty()) bad_input(given.string(), "it matches no data files; check the path");
  refuse_logged_tables(paths);
  return paths;
}

}  // namespace shardwright
