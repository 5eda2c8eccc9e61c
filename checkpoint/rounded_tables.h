// Writing and reading the arrays of tables that a file has in another precision than float32.
#pragma once

#include "checkpoint/array_file.h"
#include "checkpoint/stored_tensor.h"

namespace shardwright {

/// Fills the `arrays_of_table` of a tensor that has a `precision`: with all its rows, or with only those of its layers.
/// It refuses to round values that are not finite.
void write_table(const StoredTensor& tensor, const Names& arrays, bool only_layers, ArrayFile& file);

/// Puts each of the file's rounded tables, as a tensor of float32, in the place of its arrays.
void join_rounded_tables(const SafetensorsFile& file, std::map<std::string, StoredTensor>& tensors);

}  // namespace shardwright
