// Arrow tables, from Parquet files or from memory. Only the wanted columns are decoded, a few thousand rows at a time.
#include <arrow/array.h>
#include <arrow/c/bridge.h>
#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/table.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <deque>
#include <numeric>

#include "data/formats/arrow.h"
#include "data/formats/reader.h"
#include "data/spelling.h"

namespace shardwright {
namespace {

using ArrayPointer = std::shared_ptr<arrow::Array>;

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

/// All values of the lists, and where each list starts. A null list is empty.
std::pair<ArrayPointer, Sizes> flatten(const ArrayPointer& array, const ArrowChecker& check) {
  const ArrayPointer cast = check(arrow::compute::Cast(*array, arrow::large_list(array->type()->field(0))));
  const auto& lists = static_cast<const arrow::LargeListArray&>(*cast);
  Sizes starts = {0};
  for (int64_t i = 0; i < lists.length(); ++i)
    starts.push_back(starts.back() + (lists.IsNull(i) ? 0 : lists.value_length(i)));
  return {check(lists.Flatten(pool())), std::move(starts)};
}

/// What the texts of a chunk lie in.
struct TextStorage {
  arrow::ArrayVector arrays;
  std::deque<std::string> spelled;
};

/// Dates, decimals and the like are read as their text.
void read_values(ArrayPointer array, const Names& missing, const ArrowChecker& check, Column& column,
                 TextStorage& storage) {
  const auto as = [&](const std::shared_ptr<arrow::DataType>& type) {
    return array = check(arrow::compute::Cast(*array, type));
  };
  if (array->type_id() == arrow::Type::DICTIONARY)
    as(static_cast<const arrow::DictionaryType&>(*array->type()).value_type());
  bool is_uuid = false;
  if (array->type_id() == arrow::Type::EXTENSION) {
    const auto& extended = static_cast<const arrow::ExtensionArray&>(*array);
    const std::string name = extended.extension_type()->extension_name();
    is_uuid = name == "arrow.uuid";
    if (name == "arrow.bool8") column.type = Datum::Type::Boolean;
    array = ArrayPointer(extended.storage());
  }
  const arrow::Type::type type = array->type_id();
  const int64_t count = array->length();
  if (arrow::is_integer(type)) {
    column.kind = type == arrow::Type::UINT64 ? Datum::Kind::Unsigned : Datum::Kind::Signed;
    if (type != arrow::Type::UINT64) as(arrow::int64());
    const auto* values = array->data()->GetValues<std::uint64_t>(1);
    column.integers.assign(values, values + count);
    for (int64_t i = 0; i < count && array->null_count() > 0; ++i) column.nulls.push_back(array->IsNull(i));
    return;
  }
  if (arrow::is_floating(type)) {
    column.kind = Datum::Kind::Real;
    if (type != arrow::Type::DOUBLE) column.precision = type == arrow::Type::FLOAT ? kFloatPrecision : kHalfPrecision;
    for (const std::optional<double> value : static_cast<const arrow::DoubleArray&>(*as(arrow::float64())))
      column.reals.push_back(value.value_or(NAN));
    return;
  }

  if (arrow::is_decimal(type)) column.type = Datum::Type::Decimal;
  if (type == arrow::Type::DURATION) column.type = Datum::Type::Duration;
  const bool is_bytes =
      arrow::is_binary(type) || type == arrow::Type::FIXED_SIZE_BINARY || type == arrow::Type::BINARY_VIEW;
  storage.arrays.push_back(as(is_bytes ? arrow::large_binary() : arrow::large_utf8()));
  std::string room;
  for (const std::optional<std::string_view> value : static_cast<const arrow::LargeBinaryArray&>(*array)) {
    std::string_view text;
    if (value && is_uuid) {
      text = room = text_of_uuid(*value);
    } else if (value) {
      text = is_bytes ? text_of_bytes(*value, room) : trimmed(*value);
    }
    if (text.data() == room.data()) text = storage.spelled.emplace_back(room);
    column.texts.push_back(contains(missing, text) ? "" : text);
  }
}

Chunk convert(const DataFile& file, const Wanted& wanted, const arrow::RecordBatch& rows,
              const std::vector<int>& places, int64_t first_row) {
  Chunk chunk{.lines = Sizes(rows.num_rows())};
  std::iota(chunk.lines.begin(), chunk.lines.end(), first_row);
  const auto storage = std::make_shared<TextStorage>();
  chunk.storage = storage;
  for (const std::string& name : wanted.columns) {
    const ArrowChecker check{file.path.string() + ": column " + quote(name)};
    ArrayPointer array = rows.column(places[chunk.columns.size()]);
    Column& column = chunk.columns.emplace_back();
    if (arrow::is_list(array->type_id())) std::tie(array, column.starts) = flatten(array, check);
    if (arrow::is_list(array->type_id())) {
      const Sizes outer = std::move(column.starts);
      Sizes inner;
      std::tie(array, inner) = flatten(array, check);
      column.is_nested = true;
      column.cells = *std::ranges::upper_bound(outer.begin(), outer.end() - 1, 0);
      column.starts = {0};
      for (int64_t row = 0; row < chunk.rows(); ++row) {
        const int64_t count = outer[row + 1] - outer[row];
        if (count != column.cells && count > 0)
          bad_input(file.place(first_row + row, name), "it has {}, and a row before it {}; give each as many",
                    counted(count, "list"), column.cells);
        for (int64_t cell = 1; cell <= column.cells; ++cell)
          column.starts.push_back(inner[outer[row] + std::min(cell, count)]);
      }
    }
    if (arrow::is_nested(array->type_id()))
      bad_input(check.place, "it holds {}; store numbers or text, alone, in lists or in lists of lists",
                array->type()->ToString());
    read_values(array, wanted.text.missing, check, column, *storage);
  }
  arrow::FieldVector fields;
  arrow::ArrayVector kept;
  for (const std::string& name : wanted.kept) {
    kept.push_back(rows.column(places[wanted.columns.size() + kept.size()]));
    fields.push_back(arrow::field(name, kept.back()->type()));
  }
  if (!kept.empty()) chunk.kept = arrow::RecordBatch::Make(arrow::schema(fields), chunk.rows(), kept);
  return chunk;
}

/// Of the wanted columns, and then of the kept.
std::vector<int> places_of(const Names& all, const Wanted& wanted, const std::string& place) {
  const ColumnNames names(all);
  std::vector<int> places;
  for (const Names* list : {&wanted.columns, &wanted.kept}) {
    for (const std::string& name : *list) places.push_back(at_place(place, [&] { return names.index_of(name); }));
  }
  return places;
}

/// The flat `values` as lists, one for each row.
ArrayPointer cut_into_lists(const ArrayPointer& values, const ArrayPointer& bounds, BagBounds::Form form,
                            const ArrowChecker& check) {
  if (!arrow::is_integer(bounds->type_id()) || bounds->null_count() > 0)
    bad_input(check.place, "it must hold an integer in every row");
  if (form == BagBounds::Form::OffsetsAndEnd)
    bad_input(check.place, "a table has no row for the last offset; give a dict of arrays, or a column of lists");
  const ArrayPointer wide = check(arrow::compute::Cast(*bounds, arrow::int64()));
  const auto* given = wide->data()->GetValues<int64_t>(1);
  Sizes starts = {0};
  for (const int64_t length : bag_lengths({given, given + wide->length()}, form, values->length(), check.place))
    starts.push_back(starts.back() + length);
  const arrow::Int64Array offsets(std::ssize(starts), arrow::Buffer::FromVector(starts));
  return check(arrow::LargeListArray::FromArrays(offsets, *values));
}

/// Offsets count through all rows, so a stream that has any is read whole.
std::shared_ptr<arrow::RecordBatch> with_bags_cut(arrow::RecordBatchReader& reader, const std::vector<int>& places,
                                                  const DataFile& file, const Wanted& wanted) {
  if (wanted.bounds.empty()) return nullptr;
  const ArrowChecker check{file.path.string()};
  const ColumnNames names(reader.schema()->field_names());
  std::shared_ptr<arrow::RecordBatch> rows;
  for (size_t i = 0; i < wanted.columns.size(); ++i) {
    const auto found = wanted.bounds.find(wanted.columns[i]);
    if (found == wanted.bounds.end() || !names.has(found->second.column) ||
        arrow::is_nested(reader.schema()->field(places[i])->type()->id()))
      continue;
    const auto& [column, bounds] = *found;
    if (!rows) rows = check(check(reader.ToTable())->CombineChunksToBatch(pool()));
    const ArrayPointer lists = cut_into_lists(rows->column(places[i]), rows->column(names.index_of(bounds.column)),
                                              bounds.form, {place_of_bounds(file, bounds, column)});
    rows = check(rows->SetColumn(places[i], arrow::field(column, lists->type()), lists));
  }
  return rows;
}

}  // namespace

Reader open_parquet(const DataFile& file, const Wanted& wanted) {
  const ArrowChecker check{file.path.string()};
  parquet::ReaderProperties properties(pool());
  properties.enable_buffered_stream();  // Or a row group would be read whole.
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties decoding(false);
  decoding.set_arrow_extensions_enabled(true);  // For UUIDs.
  decoding.set_pre_buffer(false);
  decoding.set_batch_size(wanted.chunk_rows);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.OpenFile(file.path.string(), false, properties));
  const std::shared_ptr<parquet::arrow::FileReader> reader =
      check(builder.memory_pool(pool())->properties(decoding)->Build());

  const std::vector<parquet::arrow::SchemaField>& fields = reader->manifest().schema_fields;
  const Names all = collect(fields, [](const parquet::arrow::SchemaField& field) { return field.field->name(); });
  std::vector<int> places = places_of(all, wanted, check.place);
  std::vector<int> read = places;
  sort_distinct(read);
  std::vector<int> leaves, groups(reader->num_row_groups());
  for (const int field : read) add_leaves(fields[field], leaves);
  for (int& place : places) place = static_cast<int>(std::ranges::lower_bound(read, place) - read.begin());
  std::iota(groups.begin(), groups.end(), 0);

  const auto total = static_cast<double>(reader->parquet_reader()->metadata()->num_rows());
  // The batches go before their file does.
  const auto open = std::make_shared<std::pair<decltype(reader), std::unique_ptr<arrow::RecordBatchReader>>>(
      reader, check(reader->GetRecordBatchReader(groups, leaves)));
  return [=, &file, &wanted, done = int64_t{0}]() mutable -> std::optional<Piece> {
    const std::shared_ptr<arrow::RecordBatch> rows = check(open->second->Next());
    if (!rows) return std::nullopt;
    const int64_t first = std::exchange(done, done + rows->num_rows());
    return Piece{[=, &file, &wanted] { return convert(file, wanted, *rows, places, first); },
                 static_cast<double>(done) / total, rows->num_rows()};
  };
}

Reader open_stream(ArrowArrayStream* stream, const DataFile& file, const Wanted& wanted) {
  const ArrowChecker check{file.path.string()};
  const std::shared_ptr<arrow::RecordBatchReader> reader = check(arrow::ImportRecordBatchReader(stream));
  const std::vector<int> places = places_of(reader->schema()->field_names(), wanted, check.place);
  return [=, &file, &wanted, done = int64_t{0},
          left = with_bags_cut(*reader, places, file, wanted)]() mutable -> std::optional<Piece> {
    while (!left || left->num_rows() == 0) {
      left = check(reader->Next());
      if (!left) return std::nullopt;
    }
    const std::shared_ptr<arrow::RecordBatch> rows = left->Slice(0, wanted.chunk_rows);
    left = left->Slice(rows->num_rows());
    const int64_t first = std::exchange(done, done + rows->num_rows());
    return Piece{[=, &file, &wanted] { return convert(file, wanted, *rows, places, first); }, 0};
  };
}

}  // namespace shardwright
