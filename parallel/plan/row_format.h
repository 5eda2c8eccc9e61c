// How the weights of a table are stored on a device. Slots and dense parameters are always float32.
#pragma once

#include "graph/model.h"
#include "parallel/blocks/bfloat16.h"

namespace shardwright {

struct RowFormat {
  DType stored;
  bool rounds;  ///< If so, an update passes `encode` the noise that keeps its rounding unbiased.
  Value (*decode)(Value stored);
  Value (*encode)(Value floats, std::optional<Value> noise);
};

inline constexpr RowFormat kFloat32Rows{DType::Float32, false, as_floats,
                                        [](Value floats, std::optional<Value>) { return floats; }};
inline constexpr RowFormat kBfloat16Rows{DType::UInt16, true, as_floats, narrow_to_bfloat16};

inline const RowFormat& format_of(const Parameter& parameter) {
  return parameter.bfloat16 ? kBfloat16Rows : kFloat32Rows;
}

}  // namespace shardwright
