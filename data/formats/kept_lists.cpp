#include "data/formats/kept_lists.h"

#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/util/utf8.h>

#include "data/formats/arrow.h"

namespace shardwright {
namespace {

template <typename Builder, typename Value, typename Stored>
std::shared_ptr<arrow::Array> build_kept(const KeptColumn& column, const std::vector<Stored>& values,
                                         const ArrowChecker& check) {
  const Sizes& starts = column.lists.starts;
  Builder builder(pool());
  for (size_t row = 0; row + 1 < starts.size(); ++row) {
    if (!column.stays_list && starts[row] == starts[row + 1]) check(builder.AppendNull());
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i) check(builder.Append(static_cast<Value>(values[i])));
  }
  return check(builder.Finish());
}

std::shared_ptr<arrow::Array> kept_values(const KeptColumn& column, const ArrowChecker& check) {
  const Column& lists = column.lists;
  if (lists.kind == Datum::Kind::Signed) return build_kept<arrow::Int64Builder, int64_t>(column, lists.integers, check);
  if (lists.kind == Datum::Kind::Real) {
    return lists.precision == kFloatPrecision ? build_kept<arrow::FloatBuilder, float>(column, lists.reals, check)
                                              : build_kept<arrow::DoubleBuilder, double>(column, lists.reals, check);
  }
  arrow::util::InitializeUTF8();
  return std::ranges::all_of(lists.texts, [](std::string_view text) { return arrow::util::ValidateUTF8(text); })
             ? build_kept<arrow::StringBuilder, std::string_view>(column, lists.texts, check)
             : build_kept<arrow::BinaryBuilder, std::string_view>(column, lists.texts, check);
}

}  // namespace

Kept kept_lists(const std::vector<KeptColumn>& columns, const DataFile& file) {
  if (columns.empty()) return nullptr;
  const ArrowChecker check{file.path.string()};
  const int64_t rows = std::ssize(columns[0].lists.starts) - 1;
  arrow::FieldVector fields;
  arrow::ArrayVector arrays;
  for (const KeptColumn& column : columns) {
    std::shared_ptr<arrow::Array> array = kept_values(column, check);
    if (column.stays_list) {
      const arrow::Int64Array offsets(rows + 1, arrow::Buffer::FromVector(column.lists.starts));
      array = check(arrow::LargeListArray::FromArrays(offsets, *array));
    }
    fields.push_back(arrow::field(column.name, array->type()));
    arrays.push_back(std::move(array));
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), rows, arrays);
}

}  // namespace shardwright
