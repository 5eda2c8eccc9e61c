// Pooling looked-up rows into results, and the gradients of that. It all happens on the samples' own device.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "parallel/builder.h"

namespace shardwright {

/// Which of `count` results each of n entries goes to.
struct Segments {
  int64_t count;
  /// [n]. Absent where every result has the same number of consecutive entries, which needs no scatter.
  std::optional<Value> ids;
  bool sorted = false;

  /// [n, width] to [count, width].
  Value reduce(Value entries, Reduction reduction) const;
  /// [count, width] to [n, width].
  Value spread(Value results, int64_t n) const;
};

struct PoolingOperands {
  Combiner combiner;
  Segments segments;
  Value rows;                     ///< [n, width], and zero for an entry that does not count.
  Value counts;                   ///< [n, 1]: whether the entry counts.
  std::optional<Value> weights;   ///< [n, 1]
  std::optional<Value> max_norm;  ///< [n, 1]
};

class Pooled {
 public:
  explicit Pooled(const PoolingOperands& operands);

  /// [count, width]
  Value result() const { return result_; }
  /// [n, width], and arbitrary for an entry that does not count.
  Value row_gradients(Value cotangent) const;
  /// [n, 1], and zero for an entry that does not count.
  Value weight_gradients(Value cotangent) const;

 private:
  Value spread(Value results) const { return in_.segments.spread(results, in_.rows.size(0)); }
  Value contribution_gradients(Value cotangent) const;

  PoolingOperands in_;
  Value weights_;        ///< Zero where the entry does not count.
  Value norms_;          ///< Only with `max_norm`.
  Value clipped_;        ///< The rows after `max_norm`.
  Value contributions_;  ///< The same, weighted.
  std::optional<Value> divisors_;
  Value result_;
};

}  // namespace shardwright
