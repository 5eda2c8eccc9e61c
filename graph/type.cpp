#include "graph/type.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.h"

namespace shardwright {

int64_t byte_width(DType dtype) {
  if (dtype == DType::Bool) return 1;
  if (dtype == DType::UInt16) return 2;
  return dtype == DType::Int64 || dtype == DType::UInt64 ? 8 : 4;
}

std::string_view to_string(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return "bool";
    case DType::Int32:
      return "int32";
    case DType::Int64:
      return "int64";
    case DType::UInt16:
      return "uint16";
    case DType::UInt32:
      return "uint32";
    case DType::UInt64:
      return "uint64";
    case DType::Float32:
      break;
  }
  return "float32";
}

bool TensorType::has_batch() const {
  return std::any_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_batch(); });
}

int64_t TensorType::batch_axes() const { return std::ranges::count_if(dims, &Dim::is_batch); }

Sizes TensorType::shape() const {
  Sizes sizes;
  for (const Dim& dim : dims) sizes.push_back(dim.size);
  return sizes;
}

Dims fixed_dims(const Sizes& sizes) {
  Dims dims;
  for (const int64_t size : sizes) dims.push_back({.size = size});
  return dims;
}

std::string to_string(const Dims& dims) {
  Names words;
  for (const Dim& dim : dims) {
    if (!dim.is_batch()) {
      words.push_back(std::to_string(dim.size));
    } else {
      words.push_back(dim.per_sample == 1 ? "batch" : fmt::format("batch*{}", dim.per_sample));
    }
  }
  return fmt::format("[{}]", fmt::join(words, ", "));
}

}  // namespace shardwright
