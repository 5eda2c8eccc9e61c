// From what a user names to files of known formats.
#include <algorithm>
#include <array>
#include <charconv>

#include "data/formats/formats.h"
#include "data/formats/paths/paths.h"

namespace shardwright {
namespace {

using Format = DataFile::Format;

/// Where nothing is wanted yet, an array's name is what follows the number of its samples, as in day_0_user_id.npy.
std::string likely_array(const Path& path) {
  const std::string stem = path.stem().string();
  const auto ends_number = [](unsigned char a, char b) { return std::isdigit(a) != 0 && (b == '_' || b == '-'); };
  const auto found = std::ranges::adjacent_find(stem, ends_number);
  return found == stem.end() || found + 2 == stem.end() ? stem : std::string(found + 2, stem.end());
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

/// Adds the array to the group of its samples. Returns whether it is wanted.
bool add_npy(const DataFile& array, const Names& wanted, std::vector<DataFile>& files) {
  const auto group = npy_group(array.path, wanted.empty() ? Names{likely_array(array.path)} : wanted);
  if (!group) return false;
  auto found = std::ranges::find_if(files, [&](const DataFile& other) {
    return other.path == group->first && !other.arrays.contains(group->second);
  });
  if (found == files.end())
    found = files.insert(found, {.format = Format::Npy, .path = group->first, .partitions = array.partitions});
  found->arrays[group->second] = array.path;
  found->bytes += array.bytes;
  return true;
}

/// day_0_sparse.npz gives the samples day_0_ more arrays, unless it has any of theirs. Returns whether it does.
bool join_npz(const DataFile& archive, const Names& wanted, std::vector<DataFile>& files, Tally& tally) {
  DataFile* group = nullptr;
  for (DataFile& other : files) {
    if (other.format != Format::Npy || other.path.parent_path() != archive.path.parent_path()) continue;
    const std::string_view name = other.path.native();
    if (archive.path.native().starts_with(name.substr(0, name.rfind('*'))) &&
        (group == nullptr || name.size() > group->path.native().size()))
      group = &other;
  }
  if (group == nullptr) return false;
  const Names names = npz_arrays(archive.path);
  if (std::ranges::any_of(names, [&](const std::string& name) { return group->arrays.contains(name); })) return false;
  if (!wanted.empty() && std::ranges::find_first_of(names, wanted) == names.end())
    tally.add(Note::UnusedFiles, archive.path.string(), 1);
  for (const std::string& name : names) group->arrays[name] = archive.path;
  group->bytes += archive.bytes;
  return true;
}

}  // namespace

std::vector<DataFile> find_files(const std::vector<Path>& given, const Wanted& wanted, Tally& tally) try {
  const Names arrays = wanted_arrays(wanted);
  std::vector<DataFile> files;
  for (const Path& name : given) {
    for (const Path& path : data_paths(name, wanted, tally)) {
      DataFile file = identify(path, wanted.text.format);
      if (file.format != Format::Npy) {
        files.push_back(std::move(file));
      } else if (!add_npy(file, arrays, files)) {
        tally.add(Note::UnusedFiles, path.string(), 1);
      }
    }
  }
  if (files.empty())
    bad_input(given.at(0).string(),
              "a .npy file is one array, and is named after it, as in {0}.npy or day_0_{0}.npy; rename the files",
              array_and_position(wanted.columns.at(0)).first);
  for (auto file = files.begin(); file != files.end();)
    file = file->format == Format::Npz && join_npz(*file, arrays, files, tally) ? files.erase(file) : file + 1;
  find_json_keys(files, wanted);
  return files;
} catch (const std::filesystem::filesystem_error& error) {
  bad_input(error.path1().string(), "cannot read it: {}; check the path", error.code().message());
}

std::string DataFile::place(int64_t line, const std::string& column) const {
  using enum FileFormat;
  if (contains(std::array{Safetensors, Npy, Npz, Memory}, format))
    return fmt::format("{}: {}sample {}", path.string(), column.empty() ? "" : quote(column) + ": ", line);
  const bool has_rows = format == Parquet || format == Arrow || format == Request;
  // A request's rows are places in its arrays, and so count from 0.
  return fmt::format("{}: {} {}{}", path.string(), has_rows ? "row" : (format == TfRecord ? "record" : "line"),
                     format == Request ? line : line + 1, column.empty() ? "" : ", column " + quote(column));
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
