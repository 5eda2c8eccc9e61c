// Pooling a stack of tiny tables as one batched matmul: each bag's weight for each row, times the rows.
#pragma once

#include "parallel/tables/stack.h"

namespace shardwright {

/// The weights are far larger than the results, so they are made for a block of samples at a time.
class MatmulPooling {
 public:
  /// The stack's lookups have ids of one shape. Their tables have at most `rows`, and lie whole on each device.
  MatmulPooling(const LoweringContext& context, const LookupStack& stack, int64_t rows);

  /// [lookups × rows]: where each of those is among the group's rows, or `kNoRow` past the end of its table.
  Value places() const { return places_; }
  /// From the rows at those places, [samples, all results side by side].
  Value pool(Value rows);

  struct Gradients {
    Value rows;
    Value hits;  ///< Above 0 where an entry counts for the row.
  };
  /// For each place, from the cotangent of that.
  Gradients gradients(Value cotangent) const;

 private:
  /// Cuts the block out of an array whose first axis is the samples.
  using Cut = std::function<Value(Value)>;
  Values for_each_block(Values carried,
                        const std::function<Values(const Cut&, Value start, const Values&)>& body) const;
  /// [samples, lookups, bags, rows]
  Value weights(Value ids, std::optional<Value> gains) const;
  Value weights(const Cut& cut) const;

  Value ids_;  ///< [samples, lookups, bags, entries of a bag], and -1 where an entry does not count.
  std::optional<Value> gains_;
  bool gains_may_cancel_;
  int64_t rows_;
  int64_t block_;
  Value places_;
  std::optional<Value> all_weights_;  ///< Where one block has all samples.
};

}  // namespace shardwright
