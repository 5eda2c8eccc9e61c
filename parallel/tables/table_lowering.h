// The tables' share of a program: looking rows up, and updating them. Each group's exchange does its own part.
#pragma once

#include <memory>

#include "parallel/tables/scans/lowering.h"

namespace shardwright {

class TableLowering {
 public:
  /// `state` has a value for each buffer of the layout that the program takes. `real` is [samples, 1].
  TableLowering(const LoweringContext& context, const std::vector<GroupTraffic>& traffic, const DeviceData& device,
                const LookupFusions& fusions, Values state, Value real, Mode mode);

  // As an `ExchangeLowering`'s, for all groups.
  std::map<NodeId, Columns> look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of);
  std::vector<OwnedResults*> at_owners();
  Value weight_gradient(NodeId lookup, Value cotangent);
  Value take_cotangents(const CotangentOf& cotangent_of);
  // As a `ScanLowering`'s.
  Value scan(NodeId id, const Values& operands);
  Value take_scan_cotangent(NodeId scan, Value cotangent);

  /// Of all the tables' gradients. It is the same on all devices.
  Value squared_norm(StepScalars scalars);
  /// Returns all the state.
  Values update(const StepScalars& scalars);

  Value out_of_range() const { return out_of_range_; }
  /// [groups, 2]: the rounds of the lookups and of the update.
  Value rounds() const;

 private:
  void check_sizes(const std::vector<NodeId>& lookups) const;
  int64_t group_of(NodeId lookup) const;
  /// Its exchange. The instructions from now on are for it.
  ExchangeLowering& enter(int64_t group);
  ScanLowering& enter_scans(NodeId scan);
  bool has_gradient(int64_t group) const { return is_read_[group] && !context_.layout.groups[group].kind.is_frozen(); }
  Value lookups_done() const;
  /// As `ExchangeLowering::update`, with the gradient of any softmax over the group's table.
  Values deliver(int64_t group, const Values& state, const StepScalars& scalars, Value after);

  const LoweringContext& context_;
  Builder& builder_;
  Values state_;
  Value out_of_range_;
  std::vector<std::unique_ptr<ExchangeLowering>> groups_;
  std::vector<bool> is_read_;
  std::map<int64_t, ScanLowering> scans_;  ///< By group,
  std::map<int64_t, Values> listed_;       ///< and so are the lookups' gradients that wait for a sweep.
};

}  // namespace shardwright
