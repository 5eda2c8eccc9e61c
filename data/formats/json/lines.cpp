// JSON Lines: an object on each line. There is no header, so the rows themselves must tell which keys there are.
#include <unordered_set>

#include "data/formats/formats.h"
#include "data/formats/json/rows.h"
#include "data/formats/paths/paths.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

constexpr int64_t kNamingRows = 4096;
constexpr int64_t kNamingBytes = 16 << 20;
/// Objects whose keys are ids have ever more.
constexpr size_t kMostJsonNames = 100'000;
constexpr size_t kLongestJsonName = 1024;

/// An array of rows may be one line without end, which would hide the cause.
LineStream json_lines_of(const DataFile& file, int64_t rows) {
  const std::string start = unpacked_start(file, 256);
  if (const size_t first = start.find_first_not_of(" \t\r\n"); first != std::string::npos && start[first] == '[')
    bad_input(file.path.string(), "{}", kJsonArrayFault);
  return {file, rows};
}

/// The dotted names under which rows have something other than objects, in the order in which they first appear.
class JsonNames {
 public:
  void add_row(JsonCursor& json) {
    json.members([&](std::string_view key) { add_value(json, path_ = key); });
  }

  /// A null or an empty list is no column if other rows have objects there.
  Names leaves() const {
    Names names = names_;
    std::erase_if(names, [&](const std::string& name) { return objects_.contains(name); });
    return names;
  }

 private:
  void add_value(JsonCursor& json, std::string& path) {
    if (path.size() > kLongestJsonName || names_.size() + objects_.size() >= kMostJsonNames) return json.skip();
    if (json.peek() == '{') {
      objects_.insert(path);
      const size_t size = path.size();
      json.members([&](std::string_view key) { add_value(json, path.replace(size, path.size(), ".").append(key)); });
      return path.resize(size);
    }
    if (!contains(std::string_view("{["), json.peek_into_list()) && seen_.insert(path).second) names_.push_back(path);
    if (json.peek() != '[') return json.skip();
    json.items([&] { contains(std::string_view("{["), json.peek()) ? add_value(json, path) : json.skip(); });
  }

  Names names_;
  std::unordered_set<std::string> seen_, objects_;
  std::string path_;
};

/// Of the first rows of the files. Returns nothing if they have no rows.
std::optional<Names> first_json_names(const std::vector<const DataFile*>& files) {
  JsonNames names;
  int64_t rows = 0, bytes = 0;
  const auto is_enough = [&] { return rows >= kNamingRows || bytes >= kNamingBytes; };
  for (size_t i = 0; i < files.size() && !is_enough(); ++i) {
    LineStream stream = json_lines_of(*files[i], kNamingRows);
    for (std::optional<Lines> lines; !is_enough() && (lines = stream.next());) {
      for_each_json_row(*files[i], *lines, [&](JsonCursor& json, int64_t /*line*/) {
        if (is_enough()) return json.skip();
        ++rows;
        bytes += static_cast<int64_t>(json.bytes_left());
        names.add_row(json);
      });
    }
  }
  return rows == 0 ? std::nullopt : std::optional(names.leaves());
}

bool has_two_spellings(const Names& names, const Wanted& wanted) {
  std::map<std::string, int> spellings;
  for (const std::string& name : names) ++spellings[lower_case(name)];
  const auto is_ambiguous = [&](const std::string& name) { return spellings[lower_case(name)] > 1; };
  return std::ranges::any_of(wanted.columns, is_ambiguous) || std::ranges::any_of(wanted.kept, is_ambiguous);
}

/// It reads on until each key has had a value, which for most data is in the first row.
std::shared_ptr<const JsonKeys> survey_json(const std::vector<const DataFile*>& files, const Wanted& wanted) {
  const std::optional<Names> names = first_json_names(files);
  const auto keys = std::make_shared<JsonKeys>();
  keys->matches_case = names && has_two_spellings(*names, wanted);
  const auto key_named = [&](const std::string& name) -> JsonKey& {
    const int number = at_place(files[0]->path.string(), [&] { return keys->add(name); });
    return keys->keys[number];
  };
  for (const std::string& name : wanted.columns) key_named(name).is_split |= contains(wanted.split, name);
  for (const std::string& name : wanted.kept) key_named(name).is_kept = true;
  if (!names) return keys;

  Names known = *names;
  const ColumnNames in_rows(known);
  for (const DataFile* file : files) {
    const ColumnNames in_path(keys_of(file->partitions));
    for (JsonKey& key : keys->keys) {
      if (in_path.has(key.name) && !in_rows.has(key.name)) key.is_seen = key.is_settled = true;
    }
  }
  const auto is_done = [&] { return std::ranges::all_of(keys->keys, &JsonKey::is_settled); };
  for (size_t i = 0; i < files.size() && !is_done(); ++i) {
    LineStream stream = json_lines_of(*files[i], kNamingRows);
    for (std::optional<Lines> lines; !is_done() && (lines = stream.next());) {
      allow_interrupt();
      settle_json_keys(*files[i], *lines, *keys);
    }
  }
  for (const JsonKey& key : keys->keys) {
    if (key.is_seen) continue;
    for (const auto& partition : files[0]->partitions) known.push_back(partition.first);
    bad_input(
        files[0]->path.string(),
        R"(no row {}has the key {}; add it to one, if only as null, or name another as the source's "column": {})",
        files.size() > 1 ? "of it or of the other JSON files " : "", quote(key.name), suggest(key.name, known));
  }
  return keys;
}

}  // namespace

void find_json_keys(std::vector<DataFile>& files, const Wanted& wanted) {
  std::vector<const DataFile*> json;
  for (const DataFile& file : files) {
    if (file.format == FileFormat::JsonLines) json.push_back(&file);
  }
  if (json.empty() || (wanted.columns.empty() && wanted.kept.empty())) return;
  const std::shared_ptr<const JsonKeys> keys = survey_json(json, wanted);
  for (DataFile& file : files) {
    if (file.format == FileFormat::JsonLines) file.json_keys = keys;
  }
}

Reader open_json_lines(const DataFile& file, const Wanted& wanted) {
  std::shared_ptr<const JsonKeys> keys = file.json_keys;
  const auto is_known = [&](const std::string& name) { return keys->find(name) >= 0; };
  if (!keys || !std::ranges::all_of(wanted.columns, is_known) || !std::ranges::all_of(wanted.kept, is_known))
    keys = survey_json({&file}, wanted);
  const auto stream = std::make_shared<LineStream>(json_lines_of(file, wanted.chunk_rows));
  return [stream, keys, &file, &wanted]() -> std::optional<Piece> {
    const std::optional<Lines> lines = stream->next();
    if (!lines) return std::nullopt;
    return Piece{[lines = *lines, keys, &file, &wanted] { return parse_json_rows(file, lines, *keys, wanted); },
                 lines->done};
  };
}

Names json_lines_columns(const DataFile& file) { return first_json_names({&file}).value_or(Names{}); }

}  // namespace shardwright
