// Applying the optimizer to a group's rows, on the device that owns them.
#pragma once

#include <optional>
#include <vector>

#include "parallel/lowering/context.h"

namespace shardwright {

/// One part of an optimizer that is not lazy, on whole buffers: `state` is an arena's weights and slots.
Values sweep(const Optimizer& optimizer, UpdatePart part, const Values& state, Value steps_done);

/// In all of these, `state` is the arena's weights and slots, and so is the result.
class GroupUpdate {
 public:
  GroupUpdate(const LoweringContext& context, const DeviceData& device, int64_t group, Value steps_done);

  /// Where the tables' hyperparameters differ, each row needs the number of its table's.
  bool settings_differ() const { return settings_.size() > 1; }
  int64_t settings_of(int64_t table) const;

  /// Sums the gradients of equal rows, and updates each row once. `gradients` is [m, width], followed by the whole
  /// row's padded parts where the group has `row_cells`.
  Values update_rows(const Values& state, Value rows, Value gradients, std::optional<Value> settings) const;

  /// Updates the rows that are `touched`, [all rows, 1], from a dense gradient.
  Values update_all(const Values& state, Value gradient, Value touched) const;

 private:
  Values apply(const Values& rows, Value gradients, std::optional<Value> settings) const;

  const LoweringContext& context_;
  const Group& group_;
  Value steps_done_;
  std::vector<RowStore> stores_;
  std::vector<std::vector<double>> settings_;  ///< Distinct and sorted.
};

}  // namespace shardwright
