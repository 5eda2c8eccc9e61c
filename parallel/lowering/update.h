// Applying the optimizer to a group's rows, on the device that owns them.
#pragma once

#include <optional>
#include <vector>

#include "parallel/lowering/context.h"

namespace shardwright {

/// One part of an optimizer that is not lazy, on whole buffers: `state` is an arena's weights and slots.
Values sweep(const Optimizer& optimizer, UpdatePart part, const Values& state, Value steps_done);

/// Where the hyperparameters of an arena's tables differ, each row needs the number of its table's.
class TableSettings {
 public:
  TableSettings(const Model& model, const Group& group) : model_(model), all_(distinct_settings(model, group.kind)) {}

  bool differ() const { return all_.size() > 1; }
  int64_t of(int64_t table) const;
  /// Scalars, or [rows, 1] for the rows' `numbers`.
  Values values(Builder& builder, std::optional<Value> numbers) const;

 private:
  const Model& model_;
  std::vector<std::vector<double>> all_;
};

/// In all of these, `state` is the arena's weights and slots, and so is the result.
class GroupUpdate {
 public:
  GroupUpdate(const LoweringContext& context, const DeviceData& device, int64_t group, Value steps_done);

  const Group& group() const { return group_; }
  const TableSettings& settings() const { return settings_; }

  /// Sums the gradients of equal rows, and updates each row once. `gradients` is [m, width], followed by the whole
  /// row's padded parts where the group has `row_cells`.
  Values update_rows(const Values& state, Value rows, Value gradients, std::optional<Value> settings) const;
  /// The same for rows that are distinct and ascend.
  Values update_distinct(const Values& state, Value rows, Value gradients, std::optional<Value> settings) const;

  /// Updates the rows that are `touched`, [all rows, 1], from a dense gradient.
  Values update_all(const Values& state, Value gradient, Value touched) const;

 private:
  Values apply(const Values& rows, Value gradients, std::optional<Value> settings) const;

  const LoweringContext& context_;
  const Group& group_;
  Value steps_done_;
  std::vector<RowStore> stores_;
  TableSettings settings_;
};

}  // namespace shardwright
