#include "data/formats/json/rows.h"

#include <arrow/array/array_nested.h>
#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_binary.h>
#include <arrow/record_batch.h>
#include <arrow/util/utf8.h>

#include <array>
#include <span>

namespace shardwright {
namespace {

/// A row that lacks the key gets as many empty ones.
constexpr int64_t kMostListsInAList = 4096;

void refuse_json_row(const JsonFault& fault) {
  const bool is_cut = fault.what.starts_with("has nothing more");
  bad_input("", "at byte {}, its JSON {}; {}", fault.byte + 1, fault.what,
            fault.is_too_deep ? "flatten it"
            : is_cut          ? "if the file is truncated, copy it again, and otherwise put each row on one line"
            : fault.what.starts_with("has \"'")
                ? "JSON has double quotes, so write the rows with json.dumps, and not as Python prints them"
                : "correct or remove the line");
}

/// What the rows so far have under one key.
struct JsonColumn {
  std::vector<std::string_view> texts;
  Sizes fractions;     ///< The places of numbers with a point.
  Sizes starts = {0};  ///< Of its lists.
  bool has_lists = false;
  bool is_seen = false;

  /// The row or the list's item in which it last got something.
  int64_t scope = -1;
  int open = 0;  ///< Lists.
  // Of this row.
  int deepest = 0;
  int64_t lists = 0;
  bool has_value = false;
};

struct JsonStorage {
  std::shared_ptr<const std::string> text;
  Unescaped room;
};

class JsonRowReader {
 public:
  /// To `settle` keys, it takes any shape.
  JsonRowReader(const DataFile& file, const JsonKeys& keys, Unescaped& room, bool settles)
      : columns(keys.keys.size()), file_(file), keys_(keys), room_(room), settles_(settles), children_(keys) {}

  void read(JsonCursor& json, int64_t line) {
    line_ = line;
    for (JsonColumn& column : columns) {
      column.deepest = 0;
      column.lists = 0;
      column.has_value = false;
    }
    const int64_t scope = ++scopes_;
    read_members(json, 0, scope);
    for (int key = 0; key < std::ssize(columns) && !settles_; ++key) end_row(key, scope);
    ++rows_;
  }

  std::vector<JsonColumn> columns;

 private:
  template <typename... Args>
  [[noreturn]] void refuse(int key, fmt::format_string<Args...> format, Args&&... args) const {
    bad_input(file_.place(line_, keys_.keys[key].name), format, std::forward<Args>(args)...);
  }
  int depth_of(int key) const { return settles_ ? 2 : keys_.keys[key].depth; }

  void read_members(JsonCursor& json, int node, int64_t scope) {
    json.members([&](std::string_view name) {
      const int child = children_.find(node, name);
      child < 0 ? json.skip() : read_value(json, child, scope);
    });
  }

  void read_value(JsonCursor& json, int number, int64_t scope) {
    const JsonKeys::Node& node = keys_.nodes[number];
    const char first = json.peek();
    if (node.key < 0) {
      if (first == '{') return read_members(json, number, scope);
      // Nothing else can hold the keys below.
      const bool may_hold_objects = contains(std::string_view("{[n"), json.peek_into_list());
      return may_hold_objects ? read_list(json, number, scope) : json.skip();
    }
    columns[node.key].is_seen = true;
    if (first == '[') return read_list(json, number, scope);
    if (first == '{')
      refuse(node.key, R"(it holds an object; name one of its keys, as in "{}.KEY")", keys_.keys[node.key].name);
    claim(node.key, scope);
    add(node.key, first == '"' ? json.text(room_) : read_bare(json, columns[node.key]));
  }

  /// With NaN and Infinity, which Python writes.
  static std::string_view read_bare(JsonCursor& json, JsonColumn& column) {
    if (const std::string_view digits = json.take_digits(); !digits.empty()) {
      if (contains(digits, '.')) column.fractions.push_back(std::ssize(column.texts));
      return digits;
    }
    static constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kWords = {
        {{"null", ""}, {"true", "true"}, {"false", "false"}, {"NaN", ""}, {"Infinity", "inf"}, {"-Infinity", "-inf"}}};
    for (const auto& [word, text] : kWords) {
      if (json.take_word(word)) return text;
    }
    json.refuse_as_not("a value");
  }

  /// A list of objects is a list for each key below it, with a gap where an object lacks the key.
  void read_list(JsonCursor& json, int number, int64_t scope) {
    const JsonKeys::Node& node = keys_.nodes[number];
    // Where a key ends here too, the list has no objects.
    const std::span<const int> keys = node.key < 0 ? std::span<const int>(node.below) : std::span(&node.key, 1);
    for (const int key : keys) open_list(key, scope);
    json.items([&] {
      const int64_t item = ++scopes_;
      read_value(json, number, item);
      for (const int key : keys) {
        if (columns[key].scope != item) add(key, {});
      }
    });
    for (const int key : keys) {
      columns[key].scope = scope;
      if (columns[key].open-- == 2) end_inner_list(columns[key]);
    }
  }

  void claim(int key, int64_t scope) {
    if (std::exchange(columns[key].scope, scope) == scope) refuse(key, "the row has this key twice; remove one");
  }

  void open_list(int key, int64_t scope) {
    claim(key, scope);
    JsonColumn& column = columns[key];
    column.deepest = std::max(column.deepest, ++column.open);
    if (column.open > 2)
      refuse(key, "its lists are three deep; store numbers or text, alone, in lists or in lists of lists");
    if (column.open == 2 && depth_of(key) < 2)
      refuse(key, "it has a list of lists, and the first row with that key has none; give all rows one form");
  }

  static void end_inner_list(JsonColumn& column) {
    ++column.lists;
    column.starts.push_back(std::ssize(column.texts));
  }

  /// In the place of a list, a missing value is an empty list, and any other value a list of one.
  void add(int key, std::string_view text) {
    JsonColumn& column = columns[key];
    const int depth = depth_of(key);
    column.has_value = column.has_value || !text.empty();
    if (!text.empty() || column.open >= depth) column.texts.push_back(text);
    if (depth == 2 && (column.open == 1 || (column.open == 0 && !text.empty()))) end_inner_list(column);
  }

  void end_row(int number, int64_t scope) {
    const JsonKey& key = keys_.keys[number];
    JsonColumn& column = columns[number];
    if (column.scope != scope) add(number, {});
    if (key.depth == 2) {
      if (column.lists > 0 && column.lists != key.lists)
        refuse(number, "it has {}, and a row before it {}; give each as many", counted(column.lists, "list"),
               key.lists);
      if (column.lists == 0) column.starts.resize(column.starts.size() + key.lists, column.starts.back());
      return;
    }
    if (column.deepest > key.depth || (column.deepest < key.depth && column.has_value)) {
      if (key.is_split || (key.is_kept && key.depth == 0))
        refuse(number, "it is a list in some rows and one value in others, so it cannot be {}; give all rows one form",
               key.is_split ? "split" : "kept");
      if (key.depth == 0 && !std::exchange(column.has_lists, true)) column.starts = first_integers(rows_ + 1);
    }
    if (key.depth == 1 || column.has_lists) column.starts.push_back(std::ssize(column.texts));
  }

  const DataFile& file_;
  const JsonKeys& keys_;
  Unescaped& room_;
  bool settles_;
  KnownChildren children_;
  int64_t line_ = 0, rows_ = 0, scopes_ = 0;
};

void check_json_texts(const DataFile& file, const JsonKey& key, const JsonColumn& column, const Sizes& lines) {
  for (int64_t i = 0; i < std::ssize(column.texts); ++i) {
    if (arrow::util::ValidateUTF8(column.texts[i])) continue;
    const int64_t cell =
        column.starts.size() == 1 ? i : std::ranges::upper_bound(column.starts, i) - column.starts.begin() - 1;
    bad_input(file.place(lines[cell / key.lists], key.name),
              "{} is not UTF-8; save the file as UTF-8, or convert it, as with iconv -f windows-1252 -t utf-8",
              quote(column.texts[i]));
  }
}

Column json_cells(const JsonKey& key, const JsonColumn& read, const TextFormat& format, Unescaped& room) {
  Column column{.texts = read.texts, .cells = key.lists, .is_nested = key.depth == 2};
  if (key.depth > 0 || read.has_lists) column.starts = read.starts;
  for (std::string_view& text : column.texts) {
    text = trimmed(text);
    if (!format.missing.empty() && contains(format.missing, text)) text = {};
  }
  // Whatever text files have, JSON's decimal mark is the point.
  for (size_t i = 0; i < read.fractions.size() && format.decimal != '.'; ++i) {
    std::string& number = room.emplace_front(column.texts[read.fractions[i]]);
    std::ranges::replace(number, '.', format.decimal);
    column.texts[read.fractions[i]] = number;
  }
  return column;
}

std::shared_ptr<arrow::Array> kept_json_values(const JsonKey& key, const JsonColumn& read, const ArrowChecker& check) {
  arrow::StringBuilder builder(pool());
  for (const std::string_view text : read.texts) check(text.empty() ? builder.AppendNull() : builder.Append(text));
  std::shared_ptr<arrow::Array> values = check(builder.Finish());
  const auto cut = [&](Sizes starts) {
    const int64_t count = std::ssize(starts);
    values = check(arrow::LargeListArray::FromArrays(
        arrow::Int64Array(count, arrow::Buffer::FromVector(std::move(starts))), *values, pool()));
  };
  if (key.depth > 0) cut(read.starts);
  if (key.depth > 1)
    cut(collect(first_integers(values->length() / key.lists + 1), [&](int64_t row) { return row * key.lists; }));
  return values;
}

}  // namespace

int64_t for_each_json_row(const DataFile& file, const Lines& lines,
                          const std::function<void(JsonCursor&, int64_t)>& read) {
  std::string_view rest = *lines.text;
  int64_t line = lines.first, blank = 0;
  try {
    for (; !rest.empty(); ++line) {
      std::string_view row = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(row.size() + 1);
      // Of a file that was joined on.
      if (row.starts_with("\xef\xbb\xbf")) row.remove_prefix(3);
      JsonCursor json(row, {kDeepestJsonRow, refuse_json_row});
      if (json.peek() == '[') bad_input("", "{}", kJsonArrayFault);
      if (json.bytes_left() == 0) {
        ++blank;
        continue;
      }
      read(json, line);
      json.expect_end();
    }
  } catch (const Error& error) {
    if (!error.place().empty()) throw;
    throw Error(error.kind(), file.place(line, ""), error.message());
  }
  return blank;
}

void settle_json_keys(const DataFile& file, const Lines& lines, JsonKeys& keys) {
  Unescaped room;
  JsonRowReader reader(file, keys, room, true);
  for_each_json_row(file, lines, [&](JsonCursor& json, int64_t line) {
    reader.read(json, line);
    for (size_t i = 0; i < keys.keys.size(); ++i) {
      JsonKey& key = keys.keys[i];
      const JsonColumn& column = reader.columns[i];
      if (key.is_settled) continue;
      key.is_seen = key.is_seen || column.is_seen;
      key.depth = std::max(key.depth, column.deepest);
      if (column.deepest == 2) key.lists = column.lists;
      if (key.lists > kMostListsInAList)
        bad_input(file.place(line, key.name), "it has {}, and the limit is {}; store their values as one list",
                  counted(key.lists, "list"), format_count(kMostListsInAList));
      key.is_settled = key.is_seen && (column.has_value || column.deepest == 2);
    }
  });
}

Chunk parse_json_rows(const DataFile& file, const Lines& lines, const JsonKeys& keys, const Wanted& wanted) {
  const auto storage = std::make_shared<JsonStorage>(JsonStorage{lines.text});
  Chunk chunk{.storage = storage};
  JsonRowReader reader(file, keys, storage->room, false);
  for (JsonColumn& column : reader.columns) column.texts.reserve(lines.count);
  const int64_t blank = for_each_json_row(file, lines, [&](JsonCursor& json, int64_t line) {
    reader.read(json, line);
    chunk.lines.push_back(line);
  });
  chunk.tally.add(Note::EmptyRows, file.path.string(), blank);
  arrow::util::InitializeUTF8();
  if (!arrow::util::ValidateUTF8(*lines.text)) {
    for (size_t i = 0; i < keys.keys.size(); ++i) check_json_texts(file, keys.keys[i], reader.columns[i], chunk.lines);
  }

  for (const std::string& name : wanted.columns) {
    const int key = keys.find(name);
    chunk.columns.push_back(json_cells(keys.keys[key], reader.columns[key], wanted.text, storage->room));
  }
  arrow::FieldVector fields;
  arrow::ArrayVector kept;
  for (const std::string& name : wanted.kept) {
    const int key = keys.find(name);
    kept.push_back(kept_json_values(keys.keys[key], reader.columns[key], {file.path.string()}));
    fields.push_back(arrow::field(name, kept.back()->type()));
  }
  if (!kept.empty()) chunk.kept = arrow::RecordBatch::Make(arrow::schema(fields), chunk.rows(), kept);
  return chunk;
}

}  // namespace shardwright
