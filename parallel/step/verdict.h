// Whether a step may change the state. Each device judges what it has, and one all-reduce makes them agree.
#pragma once

#include "parallel/plan/context.h"

namespace shardwright {

/// graph/optimizers/gradient_limit.h has the limits. Whatever is NaN is past them.
class Verdict {
 public:
  /// `rates` are scalars, for `Model::rates`. They must be ones that the optimizers can take.
  Verdict(Builder& builder, const Model& model, Values rates);

  /// A scalar.
  void require(Value holds);
  /// Any part of a dense parameter's gradient.
  void limit_dense(const Parameter& parameter, Value gradient);
  /// This device's share of the sum that the tables' limit is on.
  void limit_tables(Value magnitude);

  /// The same on all devices.
  Value applies() const;

 private:
  Value limit_for(double limit, const Rate& rate) const;

  Builder& builder_;
  const Model& model_;
  Values rates_;
  Value excess_;  ///< A fault adds at least 1.
};

}  // namespace shardwright
