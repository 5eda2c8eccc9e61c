// Parquet files. Only the wanted columns are decoded, a few thousand rows at a time.
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <numeric>

#include "data/formats/formats.h"
#include "data/formats/tables/columns.h"

namespace shardwright {
namespace {

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

std::shared_ptr<parquet::arrow::FileReader> parquet_reader(const DataFile& file, int64_t rows) {
  const ArrowChecker check{file.path.string()};
  parquet::ReaderProperties properties(pool());
  properties.enable_buffered_stream();  // Or a row group would be read whole.
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties decoding(false);
  decoding.set_arrow_extensions_enabled(true);  // For UUIDs.
  decoding.set_pre_buffer(false);
  decoding.set_batch_size(rows);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.OpenFile(file.path.string(), false, properties));
  return check(builder.memory_pool(pool())->properties(decoding)->Build());
}

arrow::Schema schema_of(const parquet::arrow::FileReader& reader) {
  return arrow::Schema(collect(reader.manifest().schema_fields, &parquet::arrow::SchemaField::field));
}

}  // namespace

Reader open_parquet(const DataFile& file, const Wanted& wanted) {
  const ArrowChecker check{file.path.string()};
  const std::shared_ptr<parquet::arrow::FileReader> reader = parquet_reader(file, wanted.chunk_rows);
  std::vector<int> leaves, groups(reader->num_row_groups());
  for (const FieldPath& path : field_paths(schema_of(*reader), wanted, check.place)) {
    const parquet::arrow::SchemaField* field = &reader->manifest().schema_fields[path[0]];
    for (size_t level = 1; level < path.size() && path[level] < std::ssize(field->children); ++level)
      field = &field->children[path[level]];
    add_leaves(*field, leaves);
  }
  sort_distinct(leaves);
  std::iota(groups.begin(), groups.end(), 0);

  const auto total = static_cast<double>(reader->parquet_reader()->metadata()->num_rows());
  // The batches go before their file does.
  const auto open = std::make_shared<std::pair<decltype(reader), std::unique_ptr<arrow::RecordBatchReader>>>(
      reader, check(reader->GetRecordBatchReader(groups, leaves)));
  const std::vector<FieldPath> paths = field_paths(*open->second->schema(), wanted, check.place);
  return [=, &file, &wanted, done = int64_t{0}]() mutable -> std::optional<Piece> {
    const std::shared_ptr<arrow::RecordBatch> rows = check(open->second->Next());
    if (!rows) return std::nullopt;
    const int64_t first = std::exchange(done, done + rows->num_rows());
    return Piece{[=, &file, &wanted] { return convert_rows(file, wanted, *rows, paths, first); },
                 static_cast<double>(done) / total, rows->num_rows()};
  };
}

Names parquet_columns(const DataFile& file) { return leaf_names(schema_of(*parquet_reader(file, 1))); }

}  // namespace shardwright
