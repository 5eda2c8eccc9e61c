// Pooling looked-up rows into results, and the gradients of that.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "parallel/ir/builder.h"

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
  /// `ids`, even where they are absent.
  Value listed(Builder& builder, int64_t n) const { return ids ? *ids : builder.iota({n}, 0) / (n / count); }
};

/// What each entry's row is multiplied by: its weight, over the divisor of a mean. They depend on no row, so with
/// them every combiner but max is a plain sum, which any device can do a part of.
class Gains {
 public:
  /// `counts` says whether an entry counts or is idle. It is [n, 1], like everything here.
  Gains(Combiner combiner, const Segments& segments, Value counts, std::optional<Value> weights);

  /// Absent where all are 1.
  const std::optional<Value>& values() const { return values_; }
  /// Zero for any other entry.
  Value weight_gradients(Value gain_gradients) const;

 private:
  Combiner combiner_;
  Segments segments_;
  Value counts_;
  std::optional<Value> divisors_;
  std::optional<Value> values_;
};

/// For each of n entries, row `from` of a source, times its gain, goes to row `to` of a total.
struct Transfer {
  Value from;  ///< `kNoRow` gives zeros.
  Value to;
  std::optional<Value> gains;  ///< [n, 1]
  bool sorted = false;         ///< Whether `to` ascends.

  /// It goes through the entries in blocks of so many bytes, so [n, width] is never stored.
  Value add(Value source, Value total, int64_t block_bytes) const;
};

/// For each entry of each row of `counts`, how many before it count: its place in a sequence.
Value count_before(Value counts);
/// [n, width] to [n, 1]: the sum of each row's magnitudes.
Value row_magnitudes(Value rows);

/// The rows as a lookup sees them.
Value quantize(Value rows, const std::optional<Quantization>& levels);

struct PoolingOperands {
  bool takes_max;
  Segments segments;
  Value rows;                     ///< [n, width], and zero for an entry that neither counts nor is idle.
  Value counts;                   ///< [n, 1]: whether the entry counts.
  std::optional<Value> gains;     ///< [n, 1]
  std::optional<Value> max_norm;  ///< [n, 1]
  /// [n, 1]: whether the entry would count but for its gain of 0. That gets the gradient that it has next to 0.
  std::optional<Value> idle = {};
};

class Pooled {
 public:
  explicit Pooled(const PoolingOperands& operands);

  /// [count, width]
  Value result() const { return result_; }
  /// [n, width], and arbitrary for an entry that does not count.
  Value row_gradients(Value cotangent) const { return gradients(cotangent, false); }
  /// [n, 1], and zero for an entry that neither counts nor is idle.
  Value gain_gradients(Value cotangent) const { return gradients(cotangent, true); }

 private:
  Value spread(Value results) const { return in_.segments.spread(results, in_.rows.size(0)); }
  Value pool();
  Value contribution_gradients(Value cotangent) const;
  Value portable_row_gradients(Value cotangent) const;
  Value portable_gain_gradients(Value cotangent) const;
  /// Those that both kernels begin with.
  Values kernel_operands() const;
  Value gradients(Value cotangent, bool of_gains) const;

  PoolingOperands in_;
  Value norms_;          ///< Only with `max_norm`.
  Value clipped_;        ///< The rows after `max_norm`.
  Value contributions_;  ///< The same, times their gains.
  Value result_;
};

}  // namespace shardwright
