// Folders named KEY=VALUE, in which Hive, Spark and pyarrow store a column that the files below them lack.
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/uri.h>

#include "data/formats/arrow.h"
#include "data/formats/paths/paths.h"

namespace shardwright {
namespace {

/// For each of some columns, its value in the path, or nothing if the file has it.
using PathValues = std::vector<std::optional<std::string_view>>;

struct ColumnOrigins {
  Wanted own;  ///< What is read from the file.
  PathValues columns, kept;
};

/// Other formats need a column to count their rows by.
bool counts_rows_alone(FileFormat format) {
  return format == FileFormat::Parquet || format == FileFormat::Arrow || format == FileFormat::JsonLines;
}

Column column_of_one_value(std::string_view value, int64_t rows) {
  // Whatever text files have, a path's decimal mark is the point.
  return {.type = contains(value, '.') ? Datum::Type::Decimal : Datum::Type::Plain, .texts = std::vector(rows, value)};
}

void add_partitions(const ColumnOrigins& split, const DataFile& file, const Wanted& wanted, Chunk& chunk) {
  std::vector<Column> own = std::exchange(chunk.columns, {});
  auto next = own.begin();
  for (const std::optional<std::string_view>& value : split.columns)
    chunk.columns.push_back(value ? column_of_one_value(*as_cell(*value, wanted.text), chunk.rows())
                                  : std::move(*next++));
  if (split.kept.empty() || (chunk.rows() == 0 && !chunk.kept)) return;

  const ArrowChecker check{file.path.string()};
  arrow::FieldVector fields;
  arrow::ArrayVector kept;
  int next_kept = 0;
  for (const std::optional<std::string_view>& value : split.kept) {
    if (value) {
      const auto text = value->empty() ? arrow::StringScalar() : arrow::StringScalar(std::string(*value));
      kept.push_back(check(arrow::MakeArrayFromScalar(text, chunk.rows(), pool())));
    } else {
      kept.push_back(chunk.kept->column(next_kept++));
    }
    fields.push_back(arrow::field(wanted.kept[fields.size()], kept.back()->type()));
  }
  chunk.kept = arrow::RecordBatch::Make(arrow::schema(fields), chunk.rows(), kept);
}

}  // namespace

std::vector<std::pair<std::string, std::string>> partitions_of(const Path& path) {
  std::vector<std::pair<std::string, std::string>> partitions;
  for (const Path& folder : std::filesystem::absolute(path).lexically_normal().parent_path()) {
    const std::string_view name = folder.native();
    const size_t mark = name.find('=');
    if (mark == 0 || mark == std::string_view::npos) continue;
    const std::string key = arrow::util::UriUnescape(name.substr(0, mark));
    const std::string_view value = name.substr(mark + 1);
    std::erase_if(partitions, [&](const auto& outer) { return outer.first == key; });
    partitions.emplace_back(key, value == "__HIVE_DEFAULT_PARTITION__" ? "" : arrow::util::UriUnescape(value));
  }
  return partitions;
}

Reader open_with_partitions(const DataFile& file, const Wanted& wanted, Reader (*open)(const DataFile&, const Wanted&),
                            Names (*own_columns)(const DataFile&, const TextFormat&)) {
  const ColumnNames keys(keys_of(file.partitions));
  const auto is_key = [&](const std::string& name) { return keys.has(name); };
  if (std::ranges::none_of(wanted.columns, is_key) && std::ranges::none_of(wanted.kept, is_key))
    return open(file, wanted);

  const ColumnNames own(own_columns(file, wanted.text));
  const auto value_of = [&](const std::string& name) -> std::optional<std::string_view> {
    if (own.has(name) || !keys.has(name)) return std::nullopt;
    const std::string& value =
        file.partitions[at_place(file.path.string(), [&] { return keys.index_of(name); })].second;
    if (!as_cell(value, wanted.text))
      bad_input(file.path.string(), "the folder of its partition {} is not named in UTF-8; rename it", quote(name));
    return value;
  };
  const auto split = std::make_shared<ColumnOrigins>(
      ColumnOrigins{wanted, collect(wanted.columns, value_of), collect(wanted.kept, value_of)});
  for (size_t i = wanted.columns.size(); i-- > 0;) {
    if (!split->columns[i]) continue;
    split->own.columns.erase(split->own.columns.begin() + i);
    if (i < wanted.expected.size()) split->own.expected.erase(split->own.expected.begin() + i);
  }
  std::erase_if(split->own.kept, [&](const std::string& name) { return value_of(name).has_value(); });
  if (split->own.columns.empty() && !counts_rows_alone(file.format)) {
    if (own.all().empty()) return [] { return std::optional<Piece>(); };
    split->own.columns = {own.all()[0]};
    split->own.expected = {std::nullopt};
  }
  return [split, &file, &wanted, reader = open(file, split->own)] {
    std::optional<Piece> piece = reader();
    if (!piece) return piece;
    piece->parse = [split, &file, &wanted, parse = std::move(piece->parse)] {
      Chunk chunk = parse();
      add_partitions(*split, file, wanted, chunk);
      return chunk;
    };
    return piece;
  };
}

}  // namespace shardwright
