// Applying the optimizer to a group's rows, on the device that owns them.
#pragma once

#include <optional>
#include <vector>

#include "graph/optimizers/update.h"
#include "parallel/plan/context.h"

namespace shardwright {

struct GroupContext;

/// What an owner does with its rows' summed gradients, and what it has as `state` for that.
enum class Delivery {
  Update,   ///< The weights and slots.
  Measure,  ///< The sum of their squares, a scalar.
  List,     ///< The rows so far and then `kNoRow`, their gradients, and their number.
};

/// What updates read that changes from step to step.
struct StepScalars {
  Value steps_done;                 ///< An integer.
  Values rates = {};                ///< Scalars, for `Model::rates`.
  Value applies = {};               ///< The step's `Verdict`. Where it does not hold, no update writes anything.
  std::optional<Value> scale = {};  ///< Of all gradients, in an update.
  Delivery delivery = Delivery::Update;
};

/// Where the settings of an arena's tables differ, each row needs the number of its table's.
class TableSettings {
 public:
  TableSettings(const Model& model, const Optimizer& kind) : model_(model), all_(distinct_settings(model, kind)) {}

  bool differ() const { return all_.size() > 1; }
  int64_t of(int64_t table) const;
  /// Scalars, or [rows, 1] for the rows' `numbers`.
  std::map<Setting, Value> values(const StepScalars& scalars, std::optional<Value> numbers) const;
  /// All of them, as [numbers, `kSettings`], where a rate that varies stands as 0.
  Value matrix(Builder& builder) const;
  /// This step's, for each number.
  Value rates(const StepScalars& scalars) const;

 private:
  const Model& model_;
  std::vector<Optimizer> all_;
};

/// An optimizer that is not lazy, or a part of it, on whole buffers: `state` is an arena's weights and slots.
Values sweep(const Model& model, const Optimizer& optimizer, UpdatePart part, const Values& state, Value gradient,
             const StepScalars& scalars);

/// A function from (gradient, weights, slots, `corrected_rate`), each [1, width], to the new weights and slots.
Program row_optimizer(const Optimizer& optimizer, int64_t width);
/// This step's, with Adam's bias correction.
Value corrected_rate(const Model& model, const Optimizer& optimizer, const StepScalars& scalars);

/// The gradient of an entry is row `index` of `gradients`, times its gain.
struct RowGradients {
  Value rows;
  Value index;
  std::optional<Value> gains;
  std::optional<Value> settings;
  Value gradients;
  std::optional<Value> owners = {};  ///< Of the rows, where the devices update each other's.
};

/// One list after another.
RowGradients join_gradients(const std::vector<RowGradients>& lists);

/// In all of these, `state` is the arena's weights and slots, and so is the result. Where the optimizer needs a dense
/// gradient, it is that gradient instead, which is added to.
class GroupUpdate {
 public:
  GroupUpdate(const GroupContext& context, const StepScalars& scalars);

  const Group& group() const { return group_; }
  const TableSettings& settings() const { return settings_; }

  /// Sums the gradients of equal rows, and updates each row once. `gradients` is [m, width], followed by the whole
  /// row's padded parts where the group has `row_cells`. Rows that `are_in_order` are distinct too, and need no sort.
  Values update_rows(const Values& state, Value rows, Value gradients, std::optional<Value> settings,
                     bool are_in_order) const;
  /// The same for rows that are as `RowStore::write` needs them.
  Values update_distinct(const Values& state, Value rows, Value gradients, std::optional<Value> settings) const;

  /// Updates the rows that are `touched`, [all rows, 1], from a dense gradient.
  Values update_all(const Values& state, Value gradient, Value touched) const;

  bool has_kernel() const { return group_.kind.lazy && scalars_.delivery == Delivery::Update; }
  /// As `update_rows`, for a shortcut, once the integer `after` is known. The number of entries that have a row follows
  /// the state.
  Values call_kernel(const Values& state, const RowGradients& entries, Value after) const;

 private:
  /// For the deliveries that are no update.
  Values set_aside(const Values& state, Value rows, Value gradients) const;
  Values sum_and_update(const Values& state, Value rows, Value gradients, std::optional<Value> settings) const;
  /// `before` is the state of `rows`, as it is stored, and so is the result.
  Values apply(Value rows, const Values& before, Value gradients, std::optional<Value> settings) const;

  const GroupContext& context_;
  const Group& group_;
  const StepScalars& scalars_;
  std::vector<RowStore> stores_;
  TableSettings settings_;
};

}  // namespace shardwright
