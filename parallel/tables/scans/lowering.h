// The nodes that read a group's one table whole, and the update of a table that they give a gradient.
#pragma once

#include "parallel/blocks/scanning.h"
#include "parallel/tables/exchange_lowering.h"

namespace shardwright {

class ScanLowering {
 public:
  explicit ScanLowering(const GroupContext& context) : context_(context), table_(context.group.tables[0]) {}

  /// `operands` are as for a `Scan`. The result has a row for each query.
  Value lower(NodeId id, const Values& operands);
  /// Returns the magnitude of its terms of the table's gradient.
  Value take_cotangent(NodeId scan, Value cotangent);

  /// The state of a `Delivery::List` with room for all the rows that a step can look up.
  Values empty_list() const;
  /// Goes through the live rows a block at a time, adds the `listed` gradients of the lookups to that of the softmax,
  /// and delivers the sum as `scalars` say. So each row is updated once, and the table's gradient never exists as a
  /// whole.
  Values sweep(Values state, const Values& listed, const StepScalars& scalars) const;

 private:
  bool is_replicated() const { return context_.group.traits().replicates; }
  Value read(Value weights, Value numbers) const;
  /// As many as the device with the most has. Other devices get some without rows.
  std::vector<ScannedCell> cells(Value live) const;

  const GroupContext& context_;
  int64_t table_;
  std::map<NodeId, Scan> scans_;
  std::vector<const Scan*> with_gradients_;
};

}  // namespace shardwright
