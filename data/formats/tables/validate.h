// Arrow trusts the offsets and indices in its own files, which have no checksums, so we check them before any use.
#pragma once

#include <arrow/record_batch.h>

#include <set>

namespace shardwright {

/// Checks each batch's sizes and its dictionaries, those that the last batch had apart.
class BatchValidator {
 public:
  arrow::Status validate(const arrow::RecordBatch& batch);

 private:
  using Dictionaries = std::set<std::shared_ptr<arrow::ArrayData>>;

  arrow::Status validate_dictionaries(const arrow::ArrayData& data, Dictionaries& met) const;

  Dictionaries valid_;
};

/// Checks all else of some rows of such a batch. Unlike `ValidateFull`, it reads only the values that those rows have.
arrow::Status validate_slice(const arrow::Array& slice);

}  // namespace shardwright
