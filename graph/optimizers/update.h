// An optimizer's arithmetic: a small graph over rows, written once for tables, dense parameters, variables and the
// reference.
#pragma once

#include <map>
#include <vector>

#include "graph/optimizers/optimizer.h"

namespace shardwright {

/// A number that an update reads. Tables of one kind of optimizer differ in these alone, so they can be data.
enum class Setting {
  Rate,
  Epsilon,
  EpsilonInside,
  Beta1,
  Gain1,
  LogBeta1,
  Beta2,
  Gain2,
  LogBeta2,
  FirstStep,
  OfMomentum,
  OfStep,
  Power,
  L1,
  TwiceL2,
  Beta,
  LeastGradient,
  MostGradient,
  WeightDecay,
  LeastWeight,
  MostWeight,
  DecoupledDecay,
  EpsilonAfterCorrection,
  RateDecay,
};
inline constexpr size_t kSettings = 24;

/// Those of clipping, decay and the first step are absent where they would change nothing. A rate that varies stands as
/// 0.
std::map<Setting, double> settings_of(const Optimizer& optimizer);
/// What a setting that is absent amounts to.
double neutral_value(Setting setting);

/// Adam that is not lazy visits all rows, but has gradients for few. Its three parts, in order, equal the whole.
enum class UpdatePart { Whole, Decay, Accumulate, Move };

/// Any other optimizer that is not lazy, Adam with weight decay included, needs its gradient made dense.
bool needs_dense_gradient(const Optimizer& optimizer);

struct UpdateOperands {
  std::vector<Expr> state;  ///< The weights, then the slots. A per-row slot is [rows, 1].
  Expr gradient;
  /// Where `state` has only some of a row's columns: all columns of the gradient, which a per-row slot reads.
  /// Weight decay would need all of the weights too, so it does not go with this.
  std::optional<Expr> row_gradient;
  Expr steps_done;                   ///< An integer scalar.
  std::map<Setting, Expr> settings;  ///< Scalars, or [rows, 1].
  bool plain_ops = false;            ///< Without expm1 and log1p, which a chip's own embedding kernels may lack.
};

/// By which Adam multiplies its rate. Without the logarithms among the settings, that is left to the caller.
Expr bias_correction(const std::map<Setting, Expr>& settings, Expr steps_done);

/// The new weights and slots. What the part leaves alone is returned as it came.
std::vector<Expr> apply_optimizer(OptimizerKind kind, UpdatePart part, const UpdateOperands& operands);

/// The whole update, with that optimizer's own settings. `rate` is a scalar.
std::vector<Expr> apply_optimizer(const Optimizer& optimizer, const std::vector<Expr>& state, Expr gradient,
                                  Expr steps_done, Expr rate);

/// The same for a gradient of (ids, rows), where ids may repeat or be -1. It reads and writes those rows alone.
std::vector<Expr> apply_to_rows(const Optimizer& optimizer, const std::vector<Expr>& state, Expr ids, Expr rows,
                                Expr steps_done, Expr rate);

}  // namespace shardwright
