#include "data/formats/tables/validate.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/int_util.h>

namespace shardwright {
namespace {

arrow::Status validate_null_count(const arrow::Array& array) {
  int64_t nulls = 0;
  for (int64_t i = 0; i < array.length(); ++i) nulls += array.IsNull(i) ? 1 : 0;
  return nulls == array.null_count() ? arrow::Status::OK() : arrow::Status::Invalid("its count of nulls is wrong");
}

template <typename Lists>
arrow::Status validate_lists(const arrow::Array& array) {
  const auto& lists = static_cast<const Lists&>(array);
  ARROW_RETURN_NOT_OK(validate_null_count(lists));
  int64_t end = 0;
  for (int64_t i = 0; i <= lists.length(); ++i) {
    if (lists.value_offset(i) < end || lists.value_offset(i) > lists.values()->length())
      return arrow::Status::Invalid("a list's offset, ", lists.value_offset(i), ", is out of order or past its values");
    end = lists.value_offset(i);
  }
  return validate_slice(*lists.values()->Slice(lists.value_offset(0), end - lists.value_offset(0)));
}

}  // namespace

arrow::Status BatchValidator::validate(const arrow::RecordBatch& batch) {
  if (batch.num_rows() < 0) return arrow::Status::Invalid("a batch has ", batch.num_rows(), " rows");
  ARROW_RETURN_NOT_OK(batch.Validate());
  Dictionaries met;
  for (const auto& column : batch.column_data()) ARROW_RETURN_NOT_OK(validate_dictionaries(*column, met));
  valid_ = std::move(met);
  return arrow::Status::OK();
}

arrow::Status BatchValidator::validate_dictionaries(const arrow::ArrayData& data, Dictionaries& met) const {
  if (data.dictionary && met.insert(data.dictionary).second && !valid_.contains(data.dictionary))
    ARROW_RETURN_NOT_OK(arrow::MakeArray(data.dictionary)->ValidateFull());
  for (const auto& child : data.child_data) ARROW_RETURN_NOT_OK(validate_dictionaries(*child, met));
  return arrow::Status::OK();
}

arrow::Status validate_slice(const arrow::Array& slice) {
  if (slice.length() == 0) return arrow::Status::OK();
  switch (slice.type_id()) {
    case arrow::Type::LIST:
    case arrow::Type::MAP:
      return validate_lists<arrow::ListArray>(slice);
    case arrow::Type::LARGE_LIST:
      return validate_lists<arrow::LargeListArray>(slice);
    case arrow::Type::FIXED_SIZE_LIST:
      return validate_lists<arrow::FixedSizeListArray>(slice);
    case arrow::Type::EXTENSION:
      return validate_slice(*static_cast<const arrow::ExtensionArray&>(slice).storage());
    case arrow::Type::STRUCT:
      for (const auto& member : static_cast<const arrow::StructArray&>(slice).fields())
        ARROW_RETURN_NOT_OK(validate_slice(*member));
      return validate_null_count(slice);
    case arrow::Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(slice);
      ARROW_RETURN_NOT_OK(coded.indices()->ValidateFull());
      return arrow::internal::CheckIndexBounds(*coded.indices()->data(), coded.dictionary()->length());
    }
    default:
      return slice.ValidateFull();
  }
}

}  // namespace shardwright
