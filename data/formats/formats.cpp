#include "data/formats/formats.h"

#include "data/formats/paths/paths.h"

namespace shardwright {
namespace {

Reader open_by_format(const DataFile& file, const Wanted& wanted) {
  using enum FileFormat;
  switch (file.format) {
    case Text:
      return open_text(file, wanted);
    case Parquet:
      return open_parquet(file, wanted);
    case Arrow:
      return open_ipc(file, wanted);
    case JsonLines:
      return open_json_lines(file, wanted);
    case TfRecord:
      return open_tfrecord(file, wanted);
    case Libsvm:
    case Libffm:
      return open_sparse_text(file, wanted);
    default:
      return open_arrays({}, file, wanted);
  }
}

Names columns_by_format(const DataFile& file, const TextFormat& format) {
  using enum FileFormat;
  switch (file.format) {
    case Text:
      return text_columns(file, format);
    case Parquet:
      return parquet_columns(file);
    case Arrow:
      return ipc_columns(file);
    case JsonLines:
      return json_lines_columns(file);
    case TfRecord:
      return tfrecord_columns(file);
    case Libsvm:
    case Libffm:
      return sparse_text_columns(file);
    default:
      return array_columns(file);
  }
}

}  // namespace

Reader open_file(const DataFile& file, const Wanted& wanted) {
  return open_with_partitions(file, wanted, open_by_format, columns_by_format);
}

Names columns_in(const DataFile& file, const TextFormat& format) {
  Names columns = columns_by_format(file, format);
  const ColumnNames own(columns);
  for (const auto& partition : file.partitions) {
    if (!own.has(partition.first)) columns.push_back(partition.first);
  }
  return columns;
}

}  // namespace shardwright
