// From what a user names to files of known formats.
#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>

#include "data/formats/reader.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;
using Format = DataFile::Format;

/// With day_2 before day_10.
void sort_naturally(std::vector<Path>& paths) {
  std::ranges::sort(paths, [](const Path& a, const Path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
}

std::vector<Path> matches_of(const Path& pattern) {
  std::vector<Path> paths = glob_paths(pattern);
  if (paths.empty()) bad_input(pattern.string(), "cannot read it: no file has that name; check the path");
  sort_naturally(paths);
  return paths;
}

/// Hidden files and markers such as _SUCCESS are no data, and a README is counted as unused.
std::vector<Path> files_in(const Path& folder, Tally& tally) {
  std::vector<Path> paths;
  for (fs::recursive_directory_iterator next(folder), end; next != end; ++next) {
    const std::string name = lower_case(next->path().filename().string());
    if (name.starts_with('.') || name.starts_with('_')) {
      next.disable_recursion_pending();
    } else if (name.starts_with("readme") || name.starts_with("license") || name.ends_with(".json") ||
               name.ends_with(".md")) {
      tally.add(Note::UnusedFiles, next->path().string(), 1);
    } else if (!next->is_directory()) {
      paths.push_back(next->path());
    }
  }
  if (paths.empty()) bad_input(folder.string(), "the folder has no data files; check the path");
  sort_naturally(paths);
  return paths;
}

DataFile identify(const Path& path) {
  using namespace std::string_view_literals;
  if (!fs::is_regular_file(path))
    bad_input(path.string(), "it is not a plain file, and data may be read more than once; save it to a file");
  DataFile file{Format::Text, path, static_cast<int64_t>(fs::file_size(path))};
  std::string start(10, ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  const std::string extension = lower_case(path.extension().string());

  if (extension == ".safetensors" || start.substr(4, 5) == "\0\0\0\0{"sv) file.format = Format::Safetensors;
  if (extension == ".parquet" || start.starts_with("PAR1\x15")) file.format = Format::Parquet;
  if (extension == ".npy") file.format = Format::Npy;
  if (start.starts_with("\x1f\x8b")) file.codec = "gzip";
  if (start.starts_with("BZh") && start.ends_with("1AY&SY")) file.codec = "bz2";
  if (start.starts_with("\x28\xb5\x2f\xfd")) file.codec = "zstd";
  if (start.starts_with("\x04\x22\x4d\x18")) file.codec = "lz4";
  if (start.starts_with("PK\x03\x04") || start.starts_with("\xfd"
                                                           "7zXZ"))
    bad_input(
        path.string(),
        "it is a zip, xz or spreadsheet file; unpack it, or save it as CSV, plain or with gzip, bzip2, zstd or lz4");
  return file;
}

/// day_0_dense.npy is the array "dense" of the samples day_0_.
std::optional<std::pair<Path, std::string>> npy_group(const Path& path, const Names& arrays) {
  const std::string stem = lower_case(path.stem().string());
  std::optional<std::pair<Path, std::string>> best;
  for (const std::string& name : arrays) {
    if (!stem.ends_with(lower_case(name)) || (best && best->second.size() >= name.size())) continue;
    const std::string prefix = path.stem().string().substr(0, stem.size() - name.size());
    if (prefix.empty() || std::string_view("_-.").find(prefix.back()) != std::string_view::npos)
      best = {path.parent_path() / (prefix + "*.npy"), name};
  }
  return best;
}

std::vector<Path> expand(const std::vector<Path>& given, Tally& tally) {
  std::vector<Path> paths;
  for (const Path& name : given) {
    for (const Path& path : fs::exists(name) ? std::vector{name} : matches_of(name)) {
      const std::vector<Path> own = fs::is_directory(path) ? files_in(path, tally) : std::vector{path};
      paths.insert(paths.end(), own.begin(), own.end());
    }
  }
  return paths;
}

}  // namespace

std::vector<DataFile> find_files(const std::vector<Path>& given, const Wanted& wanted, Tally& tally) try {
  Names arrays = wanted.kept;
  for (const std::string& column : wanted.columns) {
    for (const char* part : {"", ".values", ".lengths"}) arrays.push_back(array_and_position(column).first + part);
  }
  std::vector<DataFile> files;
  for (const Path& path : expand(given, tally)) {
    DataFile file = identify(path);
    const auto group = file.format == Format::Npy ? npy_group(path, arrays) : std::nullopt;
    if (file.format != Format::Npy) {
      files.push_back(std::move(file));
    } else if (group) {
      auto found = std::ranges::find_if(files, [&](const DataFile& other) {
        return other.path == group->first && !other.arrays.contains(group->second);
      });
      if (found == files.end()) found = files.insert(found, {Format::Npy, group->first});
      found->arrays[group->second] = path;
      found->bytes += file.bytes;
    } else {
      tally.add(Note::UnusedFiles, path.string(), 1);
    }
  }
  if (files.empty())
    bad_input(given.at(0).string(),
              "a .npy file is one array, and is named after it, as in {0}.npy or day_0_{0}.npy; rename the files",
              array_and_position(wanted.columns.at(0)).first);
  return files;
} catch (const fs::filesystem_error& error) {
  bad_input(error.path1().string(), "cannot read it: {}; check the path", error.code().message());
}

std::string DataFile::place(int64_t line, const std::string& column) const {
  if (format == Format::Text || format == Format::Parquet || format == Format::Request) {
    // A request's rows are places in its arrays, and so count from 0.
    return fmt::format("{}: {} {}{}", path.string(), format == Format::Text ? "line" : "row",
                       format == Format::Request ? line : line + 1, column.empty() ? "" : ", column " + quote(column));
  }
  return fmt::format("{}: {}sample {}", path.string(), column.empty() ? "" : quote(column) + ": ", line);
}

ColumnNames::ColumnNames(Names names) : names_(std::move(names)) {
  for (std::string& name : names_) {
    name = std::string(trimmed(name));
    by_name_.emplace(lower_case(name), static_cast<int>(by_name_.size()));
  }
}

int ColumnNames::index_of(const std::string& name) const {
  std::vector<int> alike, exact;
  for (auto [next, end] = by_name_.equal_range(lower_case(name)); next != end; ++next)
    (names_[next->second] == name ? exact : alike).push_back(next->second);
  const std::vector<int>& found = exact.empty() ? alike : exact;
  if (found.empty())
    bad_input("", R"(it has no column {}; add it, or name another as the source's "column": {})", quote(name),
              suggest(name, names_));
  if (found.size() > 1)
    bad_input("", "columns {} and {} are both named {}; rename one", found[0] + 1, found[1] + 1, quote(name));
  return found[0];
}

std::pair<std::string, int64_t> array_and_position(const std::string& column) {
  const size_t open = column.rfind('[');
  int64_t position = -1;
  if (open == std::string::npos || !column.ends_with(']') ||
      std::from_chars(&column[open + 1], &column.back(), position).ptr != &column.back() || position < 0)
    return {column, -1};
  return {column.substr(0, open), position};
}

}  // namespace shardwright
