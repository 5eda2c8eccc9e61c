#include "parallel/blocks/bfloat16.h"

#include "graph/bfloat16.h"

namespace shardwright {

Value narrow_to_bfloat16(Value x, std::optional<Value> carry) {
  const Value bits = bitcast(x, DType::UInt32);
  const Value added = carry ? *carry & 0xffff : ((bits >> 16) & 1) + 0x7fff;
  const Value upper = (bits + added) >> 16;
  return convert(select(equal(x, x), upper, kBfloat16Nan), DType::UInt16);
}

Value as_floats(Value x) {
  return x.dtype() == DType::UInt16 ? bitcast(convert(x, DType::UInt32) * 0x10000, DType::Float32) : x;
}

}  // namespace shardwright
