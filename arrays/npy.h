// NumPy's .npy files: a short header in Python's syntax, and one array's bytes.
#pragma once

#include "arrays/safetensors.h"

namespace shardwright {

struct NpyArray {
  StoredArray array;
  bool is_column_major;
};

/// The array lies in `bytes`.
NpyArray read_npy(std::string_view bytes, const std::string& place);

/// No more of a file's start is needed to read its header.
inline constexpr int64_t kNpyHeaderBytes = 12 + 4096;

/// From the first `bytes` of a file of that `size`. The array has no data, which fill the end of the file.
NpyArray read_npy_header(std::string_view bytes, int64_t size, const std::string& place);
/// Whether the `start` of a file is of a type that can be read, and not of text, records or pickled objects.
bool has_plain_numbers(std::string_view start);

/// Where a column-major array stores the element with that row-major index.
inline int64_t column_major_index(const Sizes& shape, int64_t index) {
  int64_t stored = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    stored = stored * shape[axis] + index % shape[axis];
  return stored;
}

}  // namespace shardwright
