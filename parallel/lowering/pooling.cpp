#include "parallel/lowering/pooling.h"

#include <cmath>

namespace shardwright {
namespace {

Value row_dots(Value a, Value b) { return as_column(sum(a * b, {1})); }

}  // namespace

Value Segments::reduce(Value entries, Reduction reduction) const {
  const int64_t width = entries.size(1);
  if (ids) {
    const Value empty = broadcast(identity_of(*entries.builder, reduction, entries.dtype()), {count, width}, {});
    return scatter(empty, *ids, entries, {reduction, sorted, false});
  }
  return entries.size(0) == count ? entries : shardwright::reduce(reshape(entries, {count, -1, width}), reduction, {1});
}

Value Segments::spread(Value results, int64_t n) const {
  if (ids) return gather(results, *ids);
  return n == count ? results : reshape(broadcast(results, {count, n / count, results.size(1)}, {0, 2}), {n, -1});
}

Pooled::Pooled(const PoolingOperands& operands) : in_(operands), clipped_(operands.rows) {
  weights_ = in_.weights ? select(in_.counts, *in_.weights, 0) : convert(in_.counts, DType::Float32);
  if (in_.max_norm) {
    norms_ = sqrt(row_dots(in_.rows, in_.rows));
    clipped_ = in_.rows * (*in_.max_norm / maximum(norms_, *in_.max_norm));
  }
  contributions_ = in_.weights ? clipped_ * weights_ : clipped_;

  if (in_.combiner == Combiner::Max) {
    const Value largest = in_.segments.reduce(select(in_.counts, contributions_, -INFINITY), Reduction::Max);
    result_ = select(equal(largest, -INFINITY), 0, largest);
    return;
  }
  result_ = in_.segments.reduce(contributions_, Reduction::Sum);
  if (in_.combiner == Combiner::Sum) return;
  const bool mean = in_.combiner == Combiner::Mean;
  const Value total = in_.segments.reduce(mean ? abs(weights_) : weights_ * weights_, Reduction::Sum);
  const Value divisor = mean ? total : sqrt(total);
  divisors_ = select(equal(total, 0), 1, divisor);
  result_ = result_ / *divisors_;
}

Value Pooled::contribution_gradients(Value cotangent) const {
  if (in_.combiner != Combiner::Max) return spread(divisors_ ? cotangent / *divisors_ : cotangent);
  const Value wins = in_.counts & equal(contributions_, spread(result_));
  const Value ties = in_.segments.reduce(convert(wins, DType::Float32), Reduction::Sum);
  return select(wins, spread(cotangent / ties), 0);
}

Value Pooled::row_gradients(Value cotangent) const {
  Value gradients = contribution_gradients(cotangent);
  if (in_.weights) gradients = gradients * weights_;
  if (!in_.max_norm) return gradients;
  // A clipped row has a fixed length, so the part of the gradient along it drops out.
  const Value direction = in_.rows / norms_;
  const Value across = gradients - direction * row_dots(direction, gradients);
  const Value scaled = across * (*in_.max_norm / norms_);
  return select(norms_ > *in_.max_norm, scaled, gradients);
}

Value Pooled::weight_gradients(Value cotangent) const {
  Value gradients = row_dots(contribution_gradients(cotangent), clipped_);
  if (divisors_) {
    const Value of_divisor = spread(row_dots(cotangent, result_) / *divisors_);
    const Value slope =
        in_.combiner == Combiner::Mean ? elementwise(Opcode::Sign, {weights_}) : weights_ / spread(*divisors_);
    gradients = gradients - of_divisor * slope;
  }
  return select(in_.counts, gradients, 0);
}

}  // namespace shardwright
