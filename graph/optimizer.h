// Optimizers. Each is a small graph over rows, written once for tables, dense parameters and the reference.
#pragma once

#include <string>
#include <vector>

#include "graph/expr.h"
#include "support/json_field.h"

namespace shardwright {

enum class OptimizerKind { Sgd, Adagrad, RowwiseAdagrad, Adam };

const Choices<OptimizerKind>& optimizer_kinds();

struct Optimizer {
  OptimizerKind kind = OptimizerKind::Sgd;
  double learning_rate = 0;
  double initial_accumulator = 0;
  double epsilon = 0;
  double beta1 = 0;
  double beta2 = 0;
  bool lazy = true;  ///< Only rows that were looked up change.
  bool bias_correction = true;
  bool sum_inside_sqrt = false;

  auto operator<=>(const Optimizer&) const = default;
};

Optimizer read_optimizer(const Field& field);
/// The keys that an optimizer of this kind takes in a model file.
Names optimizer_keys(OptimizerKind kind);

/// State that an optimizer keeps beside a parameter. It is stored as `PARAMETER/letter`.
struct Slot {
  std::string letter;
  double initial;
  bool per_row;  ///< One number for each row, not for each element.
};

std::vector<Slot> slots_of(const Optimizer& optimizer);
bool has_row_state(const Optimizer& optimizer);

/// The settings as the numbers that the update reads. Tables of one kind differ in these alone, so they can be data.
std::vector<double> hyperparameters(const Optimizer& optimizer);

/// Adam that is not lazy visits all rows, but has gradients for few. Its three parts, in order, equal the whole.
enum class UpdatePart { Whole, Decay, Accumulate, Move };

struct UpdateOperands {
  std::vector<Expr> state;  ///< The weights, then the slots. A per-row slot is [rows, 1].
  Expr gradient;
  Expr row_gradient;  ///< All columns of the gradient, where `state` has only some. Per-row slots read it.
  Expr steps_done;    ///< A float scalar.
  std::vector<Expr> hyperparameters;  ///< Scalars, or [rows, 1].
};

/// The new weights and slots. What the part leaves alone is returned as it came.
std::vector<Expr> apply_optimizer(OptimizerKind kind, UpdatePart part, const UpdateOperands& operands);

/// An update as a graph of its own. The members are its arguments and its results.
struct UpdateGraph {
  Graph graph;
  std::vector<NodeId> state;
  NodeId gradient{};
  NodeId row_gradient{};
  NodeId steps_done{};
  std::vector<NodeId> hyperparameters;
  std::vector<NodeId> results;
};

struct UpdateShape {
  int64_t rows;
  int64_t width;
  int64_t row_width;  ///< Of `row_gradient`.
  bool hyperparameters_per_row = false;
};

UpdateGraph make_update_graph(const Optimizer& optimizer, UpdatePart part, const UpdateShape& shape);

}  // namespace shardwright
