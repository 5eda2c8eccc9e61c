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

}  // namespace shardwright
