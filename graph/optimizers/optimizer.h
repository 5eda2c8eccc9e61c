// Optimizers' settings, and the state that they keep. `update.h` has their arithmetic.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "graph/optimizers/rate.h"

namespace shardwright {

/// The last two have no word in a model file. `Frozen` changes nothing, and `SgdMomentum` is "sgd" with a momentum.
enum class OptimizerKind { Sgd, Adagrad, RowwiseAdagrad, AdagradMomentum, Adam, Ftrl, Frozen, SgdMomentum };

const Choices<OptimizerKind>& optimizer_kinds();

struct Interval {
  double low = -INFINITY;
  double high = INFINITY;

  bool holds_zero() const { return low <= 0 && high >= 0; }
  auto operator<=>(const Interval&) const = default;
};

/// From `[low, high]`. Without a field, or at a null end, it is open.
Interval read_interval(const std::optional<Field>& field);

/// What a kind does not use keeps its default.
struct Optimizer {
  OptimizerKind kind = OptimizerKind::Sgd;
  Rate learning_rate;
  double initial_accumulator = 0;
  double epsilon = 0;
  double beta1 = 0;  ///< Also the momentum.
  double beta2 = 0;
  bool lazy = true;  ///< Only rows that were looked up change. It is false only where that makes a difference.
  bool bias_correction = true;
  bool sum_inside_sqrt = false;
  bool epsilon_after_correction = false;  ///< Adam adds it to the root of the corrected v, as PyTorch does.
  bool nesterov = false;
  double rate_decay = 0;  ///< Adagrad divides its rate by 1 + this × the finished updates.
  double power = 0;       ///< Of the accumulator, by which the step is divided.
  double l1 = 0;
  double l2 = 0;
  double beta = 0;
  Interval clip_gradient;
  double weight_decay = 0;
  bool decouples_decay = false;  ///< It shrinks the weight, and does not enter the gradient.
  Interval clip_weight;
  /// The finished updates when Adam's slots were new. It comes with stored weights, and has no key in a model file.
  int64_t first_step = 0;

  bool is_frozen() const { return kind == OptimizerKind::Frozen; }
  auto operator<=>(const Optimizer&) const = default;
};

/// The defaults suit the gradients of a mean over `batch` samples.
Optimizer read_optimizer(const Field& field, int64_t batch = 1);

/// A dense parameter has no rows that go untouched, and none that belong together.
Optimizer for_dense(Optimizer optimizer);
/// Refuses what cannot be done on a table's rows.
Optimizer for_table(Optimizer optimizer);

/// State that an optimizer keeps beside a parameter. It is stored as `PARAMETER/letter`.
struct Slot {
  std::string letter;
  double initial;
  bool per_row;  ///< One number for each row, not for each element.
  bool sums_squares = false;
};

std::vector<Slot> slots_of(const Optimizer& optimizer);
bool has_row_state(const Optimizer& optimizer);

}  // namespace shardwright
