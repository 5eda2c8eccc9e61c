// Arrow's rows as chunks, whether they come from Parquet, from Arrow's own files or from memory.
#pragma once

#include <arrow/record_batch.h>

#include "data/formats/arrow.h"
#include "data/formats/reader.h"

namespace shardwright {

using ArrayPointer = std::shared_ptr<arrow::Array>;

/// The way to a column: a field of the schema, and then a child for each struct or list that it lies in.
using FieldPath = std::vector<int>;

/// The columns that hold no struct. The member id of the struct user, or of a list of such, is "user.id".
Names leaf_names(const arrow::Schema& schema);

/// Of the wanted columns, and then of the kept.
std::vector<FieldPath> field_paths(const arrow::Schema& schema, const Wanted& wanted, const std::string& place);

Chunk convert_rows(const DataFile& file, const Wanted& wanted, const arrow::RecordBatch& rows,
                   const std::vector<FieldPath>& paths, int64_t first_row);

}  // namespace shardwright
