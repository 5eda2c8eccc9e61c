#include "drafting/layout.h"

#include <regex>
#include <set>

#include "data/dataset.h"
#include "data/formats/formats.h"
#include "data/formats/text_header.h"
#include "drafting/census.h"
#include "drafting/names.h"
#include "support/interrupt.h"

namespace shardwright::drafting {
namespace {

constexpr int64_t kMostOffered = 10'000;
constexpr int64_t kMostFilesCompared = 1024;
constexpr int64_t kMostPositions = 64;
constexpr size_t kLongestColumnName = 1000;

Wanted wanted_of(Names columns, const TextFormat& format) {
  const int64_t count = std::ssize(columns);
  return {.columns = std::move(columns),
          .expected = std::vector<std::optional<Expected>>(count),
          .text = format,
          .inner_marks = format.decimal + std::string("|"),
          .chunk_rows = std::clamp<int64_t>((1 << 17) / std::max<int64_t>(count, 1), 16, 2048)};
}

void look_at_start(const DataFile& file, const Names& columns, const TextFormat& format,
                   const std::function<void(const Chunk&)>& look = {}) {
  const Wanted wanted = wanted_of(columns, format);
  const Reader reader = open_file(file, wanted);
  const std::optional<Piece> piece = reader();
  if (!piece) return;
  const Chunk chunk = piece->parse();
  if (look && chunk.rows() > 0) look(chunk);
}

/// The arrays of .npy files are known only by the names of the files beside the label's.
std::vector<DataFile> files_with_label(const DraftOptions& options, const TextFormat& format) {
  Tally unused;
  std::vector<DataFile> files = find_files(options.data, wanted_of({}, format), unused);
  if (!contains(collect(files, &DataFile::format), FileFormat::Npy)) return files;
  Names arrays = {options.label};
  files = find_files(options.data, wanted_of(arrays, format), unused);
  const auto group = std::ranges::find(files, FileFormat::Npy, &DataFile::format);
  if (group == files.end()) return files;
  const size_t prefix = group->path.filename().string().size() - std::string_view("*.npy").size();
  for (const Path& path : glob_paths(group->path)) arrays.push_back(path.stem().string().substr(prefix));
  return find_files(options.data, wanted_of(arrays, format), unused);
}

/// Names the columns of text files that have no header.
void settle_header(const DraftOptions& options, Layout& layout) {
  for (const DataFile& file : layout.files) {
    if (file.format != FileFormat::Text) continue;
    const TextShape shape = text_shape(file, layout.format);
    if (shape.columns.empty()) continue;
    const ColumnNames found(shape.columns);
    if (options.columns.empty() && shape.has_header) return;
    Json data = {{"columns", options.columns.empty() ? columns_json(shape.columns) : Json(options.columns)}};
    if (!shape.has_header && layout.format.separator.empty()) data["separator"] = shape.separator;
    read_text_format(Field(data, "--columns"), layout.format);
    layout.data.update(data);
    const Names& given = layout.format.columns;
    if (given.size() != shape.columns.size())
      bad_input("--columns", "it names {}, and {} has {}; name each one", counted(std::ssize(given), "column"),
                file.path.string(), shape.columns.size());
    if (shape.has_header && !options.text.skip_rows &&
        std::ranges::none_of(given, [&](const std::string& name) { return found.has(name); }))
      bad_input("--columns",
                "{} seems to have a header, which starts with {}; leave --columns out, or pass --skip-rows 1 to "
                "replace the header, or --skip-rows 0 if that line is a row",
                file.path.string(), quote(shape.columns[0]));
    return;
  }
  if (!options.columns.empty()) bad_input("--columns", "it is for text files without a header; leave it out");
}

/// Where each row has its own keys, a file may lack any.
std::string fault_of_lacking(const DataFile& file) {
  const bool may_lack = file.format == FileFormat::JsonLines || file.format == FileFormat::TfRecord;
  return may_lack ? "" : file.path.string() + " lacks it";
}

/// Returns the first file that has any.
const DataFile& list_columns(Layout& layout) {
  const DataFile* first = nullptr;
  std::set<std::string> listed;
  for (const int64_t number : spread_over(std::ssize(layout.files), kMostFilesCompared)) {
    allow_interrupt();
    const DataFile& file = layout.files[number];
    const ColumnNames own(columns_in(file, layout.format));
    if (own.all().empty()) continue;
    if (std::ssize(own.all()) > kMostOffered)
      bad_input(file.path.string(), "it has {}, and the limit is {}; store those that belong together as a list",
                counted(std::ssize(own.all()), "column"), format_count(kMostOffered));
    for (OfferedColumn& column : layout.columns) {
      if (column.fault.empty() && !own.has(column.name)) column.fault = fault_of_lacking(file);
    }
    for (const std::string& name : own.all()) {
      const bool is_new = listed.insert(lower_case(name)).second;
      if (first == nullptr) layout.columns.push_back({name});
      if (first != nullptr && is_new) layout.columns.push_back({name, fault_of_lacking(*first)});
    }
    if (first == nullptr) first = &file;
  }
  if (first == nullptr) bad_input(layout.files[0].path.string(), "there are no samples; give data that has some");
  return *first;
}

void check_column_names(Layout& layout) {
  std::map<std::string, int> uses;
  for (const OfferedColumn& column : layout.columns) ++uses[column.name];
  for (OfferedColumn& column : layout.columns) {
    if (uses[column.name] > 1) column.fault = "several columns have this name; rename them";
    if (column.name.size() > kLongestColumnName) column.fault = "its name is too long";
    if (!as_cell(column.name, {})) column.fault = "its name is not UTF-8; save the file as UTF-8";
    if (column.name.empty()) column = {"", "it has no name", true};
  }
}

[[noreturn]] void refuse_label(const std::string& label, const DataFile& file, const Layout& layout) {
  constexpr size_t kMostShown = 50;
  const Names names = layout.wanted().columns;
  static const std::regex kEntry(R"(\d+:\d+(:?[\d.]+)?)");
  Names shown;
  bool has_entries = false;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    std::string example;
    try {
      look_at_start(file, {names[i]}, layout.format, [&](const Chunk& chunk) {
        for (int64_t row = 0; row < chunk.rows() && example.empty(); ++row) {
          const auto [first, end] = values_of_row(chunk.columns[0], row);
          if (first < end) example = text_of(chunk.columns[0][first], layout.format.decimal);
        }
      });
    } catch (const Error&) {
      example = "";
    }
    has_entries = has_entries || (example.size() < 100 && std::regex_match(example, kEntry));
    shown.push_back(fmt::format("\n  {}{}", printable(names[i]), example.empty() ? "" : ", such as " + brief(example)));
  }
  if (names.size() > kMostShown) shown.push_back(fmt::format("\n  and {} more", names.size() - kMostShown));
  bad_input("--label", "{} has no column {}; {}choose one of these:{}", file.path.string(), quote(label),
            file.format != FileFormat::Text ? ""
            : has_entries && !layout.format.columns.empty()
                ? "if it is libsvm or libffm, say so with --format, or else name its columns with --columns, or "
            : layout.format.columns.empty() ? "if it has no header, name its columns with --columns, or else "
                                            : "it has no header, so name its columns with --columns, or ",
            joined(shown, ""));
}

void find_label(const std::string& label, const DataFile& file, Layout& layout) {
  const ColumnNames names(collect(layout.columns, &OfferedColumn::name));
  if (!names.has(label)) refuse_label(label, file, layout);
  const OfferedColumn& column = layout.columns[at_place("--label", [&] { return names.index_of(label); })];
  if (!column.fault.empty()) bad_input("--label", "{} cannot be read: {}", quote(label), column.fault);
  layout.label = column.name;
}

/// Returns the patterns that match no column.
Names ignore_columns(const Names& patterns, Layout& layout) {
  Names unmatched;
  for (const std::string& pattern : patterns) {
    bool matches = false;
    for (OfferedColumn& column : layout.columns) {
      if (column.name == layout.label || !matches_pattern(lower_case(pattern), lower_case(column.name))) continue;
      column = {column.name, "--ignore names it", true};
      matches = true;
    }
    if (!matches) unmatched.push_back(pattern);
  }
  return unmatched;
}

/// A typed file may hold what no source reads, such as a map, or an array that has no entry for each sample.
void find_unreadable(const DataFile& file, Layout& layout) {
  const auto fault_of = [&](const Names& columns) -> std::string {
    try {
      find_json_keys(layout.files, wanted_of(columns, layout.format));
      look_at_start(file, columns, layout.format);
      return "";
    } catch (const Error& error) {
      return error.message();
    }
  };
  if (file.format == FileFormat::Text || fault_of(layout.wanted().columns).empty()) return;
  look_at_start(file, {layout.label}, layout.format);
  for (OfferedColumn& column : layout.columns) {
    if (column.fault.empty() && column.name != layout.label) column.fault = fault_of({layout.label, column.name});
  }
  find_json_keys(layout.files, layout.wanted());
}

/// The width of an array that has a feature in each position. That of a bag, or of a long vector, is 0.
int64_t positions_of(const Column& column, const std::string& name) {
  const bool has_positions = column.is_array || (column.is_always_list && column.kind != Datum::Kind::Text);
  if (!has_positions || column.is_ragged || column.is_nested || column.starts.empty()) return 0;
  const int64_t width = column.starts[1];
  const auto differ = [&](int64_t start, int64_t end) { return end - start != width; };
  if (width < 2 || width > kMostPositions || std::ranges::adjacent_find(column.starts, differ) != column.starts.end())
    return 0;
  if (column.kind == Datum::Kind::Real) return width;
  bool is_padded = false;
  for (size_t row = 0; row + 1 < column.starts.size(); ++row) {
    const std::span own = std::span(column.integers).subspan(column.starts[row], width);
    const auto is_padding = [](std::uint64_t bits) { return static_cast<int64_t>(bits) == -1; };
    if (!std::ranges::is_partitioned(own, is_padding) && !std::ranges::is_partitioned(own, std::not_fn(is_padding)))
      return width;
    is_padded = is_padded || is_padding(own.front()) || is_padding(own.back());
  }
  return is_padded || name_says(name, Hint::Bag) ? 0 : width;
}

/// As MLPerf's day_0_sparse_multi_hot.npz, whose arrays are only numbered.
bool is_in_multi_hot_file(const DataFile& file, const std::string& array) {
  const Path& path = file.arrays.contains(array) ? file.arrays.at(array) : file.path;
  return joined(words_in(path.filename().string()), "").find("multihot") != std::string::npos &&
         array.find_first_not_of("0123456789") == std::string::npos;
}

void split_arrays(const DataFile& file, Layout& layout) {
  const Names names = layout.wanted().columns;
  Names whole = {layout.label};
  if (contains(names, "ids") && contains(names, "weights")) whole.insert(whole.end(), {"ids", "weights", "fields"});
  std::map<std::string, int64_t> widths;
  look_at_start(file, names, layout.format, [&](const Chunk& chunk) {
    for (size_t i = 0; i < names.size(); ++i)
      widths[names[i]] = contains(whole, names[i]) ? 0 : positions_of(chunk.columns[i], names[i]);
  });
  for (OfferedColumn& column : std::exchange(layout.columns, {})) {
    column.is_multi_hot = is_in_multi_hot_file(file, column.name);
    if (column.is_multi_hot) widths[column.name] = 0;
    if (widths[column.name] == 0) layout.columns.push_back(column);
    for (int64_t i = 0; i < widths[column.name]; ++i) layout.columns.push_back({fmt::format("{}[{}]", column.name, i)});
  }
}

}  // namespace

Wanted Layout::wanted() const {
  Names names;
  for (const OfferedColumn& column : columns) {
    if (column.fault.empty()) names.push_back(column.name);
  }
  return wanted_of(std::move(names), format);
}

Layout find_layout(const DraftOptions& options) {
  const TextOptions& text = options.text;
  Layout layout{.format = with_options({}, text), .data = Json::object()};
  if (text.format) layout.data["format"] = *text.format;
  if (text.separator) layout.data["separator"] = *text.separator;
  if (text.decimal) layout.data["decimal"] = *text.decimal;
  if (text.skip_rows) layout.data["skip_rows"] = *text.skip_rows;
  layout.files = files_with_label(options, layout.format);
  settle_header(options, layout);
  const DataFile& first = list_columns(layout);
  check_column_names(layout);
  find_label(std::string(trimmed(options.label)), first, layout);
  const Names left = ignore_columns(options.ignore, layout);
  find_unreadable(first, layout);
  split_arrays(first, layout);
  for (const std::string& pattern : ignore_columns(left, layout)) {
    bad_input("--ignore", "no column but the label is named {}; {}", quote(pattern),
              suggest(pattern, collect(layout.columns, &OfferedColumn::name)));
  }
  return layout;
}

Sizes spread_over(int64_t count, int64_t most) {
  Sizes chosen = first_integers(std::min(count, most));
  for (int64_t& number : chosen) number = count <= most ? number : number * (count - 1) / (most - 1);
  return chosen;
}

}  // namespace shardwright::drafting
