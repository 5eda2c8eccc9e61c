// A caller's Arrow table, read in place.
#include <arrow/array.h>
#include <arrow/c/bridge.h>
#include <arrow/compute/cast.h>
#include <arrow/table.h>

#include "data/formats/tables/columns.h"

namespace shardwright {
namespace {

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
std::shared_ptr<arrow::RecordBatch> with_bags_cut(arrow::RecordBatchReader& reader, const std::vector<FieldPath>& paths,
                                                  const DataFile& file, const Wanted& wanted) {
  if (wanted.bounds.empty()) return nullptr;
  const ArrowChecker check{file.path.string()};
  const ColumnNames names(reader.schema()->field_names());
  std::shared_ptr<arrow::RecordBatch> rows;
  for (size_t i = 0; i < wanted.columns.size(); ++i) {
    const auto found = wanted.bounds.find(wanted.columns[i]);
    if (found == wanted.bounds.end() || !names.has(found->second.column) || paths[i].size() > 1 ||
        arrow::is_nested(reader.schema()->field(paths[i][0])->type()->id()))
      continue;
    const auto& [column, bounds] = *found;
    if (!rows) rows = check(check(reader.ToTable())->CombineChunksToBatch(pool()));
    const ArrayPointer lists = cut_into_lists(rows->column(paths[i][0]), rows->column(names.index_of(bounds.column)),
                                              bounds.form, {place_of_bounds(file, bounds, column)});
    rows = check(rows->SetColumn(paths[i][0], arrow::field(column, lists->type()), lists));
  }
  return rows;
}

}  // namespace

Reader open_stream(ArrowArrayStream* stream, const DataFile& file, const Wanted& wanted) {
  const ArrowChecker check{file.path.string()};
  const std::shared_ptr<arrow::RecordBatchReader> reader = check(arrow::ImportRecordBatchReader(stream));
  const std::vector<FieldPath> paths = field_paths(*reader->schema(), wanted, check.place);
  return [=, &file, &wanted, done = int64_t{0},
          left = with_bags_cut(*reader, paths, file, wanted)]() mutable -> std::optional<Piece> {
    while (!left || left->num_rows() == 0) {
      left = check(reader->Next());
      if (!left) return std::nullopt;
    }
    const std::shared_ptr<arrow::RecordBatch> rows = left->Slice(0, wanted.chunk_rows);
    left = left->Slice(rows->num_rows());
    const int64_t first = std::exchange(done, done + rows->num_rows());
    return Piece{[=, &file, &wanted] { return convert_rows(file, wanted, *rows, paths, first); }, 0};
  };
}

}  // namespace shardwright
