#include "graph/type.h"

#include <fmt/format.h>

#include "support/json_field.h"

namespace shardwright {

int64_t byte_width(DType dtype) {
  if (dtype == DType::Bool) return 1;
  if (dtype == DType::UInt16) return 2;
  return dtype == DType::Int64 || dtype == DType::UInt64 ? 8 : 4;
}

std::string_view to_string(DType dtype) {
  using enum DType;
  static const Choices<DType> kWords = {{"bool", Bool},     {"int32", Int32},   {"int64", Int64},  {"float32", Float32},
                                        {"uint16", UInt16}, {"uint32", UInt32}, {"uint64", UInt64}};
  return word_for(kWords, dtype);
}

DType promote(DType a, DType b) {
  for (const DType wider : {DType::Float32, DType::Int64, DType::Int32}) {
    if (a == wider || b == wider) return wider;
  }
  return DType::Bool;
}

Dims fixed_dims(const Sizes& sizes) {
  return collect(sizes, [](int64_t size) { return Dim{size}; });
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
