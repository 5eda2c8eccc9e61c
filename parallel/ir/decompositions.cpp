#include "parallel/ir/decompositions.h"

#include "support/fail.h"

namespace shardwright {
namespace {

constexpr int64_t kHalf = 1 << 16;

/// With a new axis of size 1 at `axis`.
Value expand(Value x, int64_t axis) {
  Sizes shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value float_halves(Value x) {
  const Value column = expand(x, x.rank());
  const Value low = column & (kHalf - 1);
  const Value high = (column - low) / kHalf;
  return convert(concatenate({high, low}, x.rank()), DType::Float32);
}

}  // namespace

Value scatter_as_floats(Value x, Value indices, Value updates, details::Scatter how) {
  ensure(x.dtype() == DType::Int32 && (how.reduction == Reduction::Replace || how.reduction == Reduction::Sum),
         "a scatter has no form in floats");
  const Value before = float_halves(x);
  const Value after = convert(scatter(before, indices, float_halves(updates), how), DType::Int32);
  const Value high = slice(after, x.rank(), 0, 1) * kHalf;
  return reshape(high + slice(after, x.rank(), 1, 2), x.shape());
}

Values sort_key_by_key(Values operands, int64_t keys) {
  for (int64_t key = keys; key-- > 0;) {
    std::swap(operands[0], operands[key]);
    operands = sort(operands, {.keys = 1, .stable = true});
    std::swap(operands[0], operands[key]);
  }
  return operands;
}

Value gather_and_reduce(Value x, Reduction reduction, const Sizes& mesh_axes) {
  return reduce(all_gather(expand(x, 0), 0, mesh_axes), reduction, {0});
}

Value swap_and_sum(Value x, int64_t axis, const Sizes& mesh_axes) {
  return sum(all_to_all(expand(x, 0), axis + 1, 0, mesh_axes), {0});
}

}  // namespace shardwright
