// The judgement that comes between a step's gradients and its updates.
#pragma once

#include <cmath>
#include <map>
#include <set>

#include "graph/model.h"
#include "graph/optimizers/gradient_limit.h"
#include "parallel/ir/builder.h"

namespace shardwright {

/// Whether a step may change the state. Each device judges what it has, and one all-reduce makes them agree.
///
/// graph/optimizers/gradient_limit.h has the limits. Whatever is NaN is past them.
class Verdict {
 public:
  /// `rates` are scalars, for `Model::rates`. They must be ones that the optimizers can take.
  Verdict(Builder& builder, const Model& model, Values rates)
      : builder_(builder), model_(model), rates_(std::move(rates)), excess_(builder.scalar(DType::Float32, 0)) {
    std::set<std::string> divisors;
    for (const Parameter* parameter : model.parameters()) {
      if (parameter->optimizer.kind == OptimizerKind::Ftrl) divisors.insert(parameter->optimizer.learning_rate.input);
    }
    for (size_t i = 0; i < rates_.size(); ++i)
      require(divisors.contains(model.rates[i]) ? rates_[i] > 0 : rates_[i] >= 0);
  }

  /// A scalar.
  void require(Value holds) { excess_ = select(holds, excess_, INFINITY); }

  /// Any part of a dense parameter's gradient.
  void limit_dense(const Parameter& parameter, Value gradient) {
    const Value limit = limit_for(gradient_limit(parameter.optimizer), parameter.optimizer.learning_rate);
    const Value none = builder_.scalar(DType::Float32, 0);
    const Value faults = select(abs(gradient) < limit, none, 1);
    excess_ = excess_ + sum(faults, first_integers(faults.rank()));
  }

  /// This device's share of the sum that the tables' limit is on.
  void limit_tables(Value magnitude) {
    std::map<std::string, double> limits;  // By the rate that is given at run time, if any.
    for (const Table& table : model_.tables) {
      if (!table.learns()) continue;
      double& limit = limits.try_emplace(table.optimizer.learning_rate.input, kLargestChange).first->second;
      limit = std::min(limit, gradient_limit(table.optimizer));
    }
    Value least = builder_.scalar(DType::Float32, kLargestChange);
    for (const auto& [input, limit] : limits) least = minimum(least, limit_for(limit, {.input = input}));
    excess_ = excess_ + magnitude / least;
  }

  /// The same on all devices.
  Value applies() const { return all_reduce(excess_, Reduction::Sum, builder_.mesh().all_axes()) < 1; }

 private:
  Value limit_for(double limit, const Rate& rate) const {
    if (rate.input.empty()) return builder_.scalar(DType::Float32, limit);
    return minimum(limit, kLargestChange / maximum(rates_[model_.rate_number(rate)], 1));
  }

  Builder& builder_;
  const Model& model_;
  Values rates_;
  Value excess_;  ///< A fault adds at least 1.
};

}  // namespace shardwright
