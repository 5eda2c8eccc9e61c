// The tables' share of a program: looking rows up, and updating them.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "parallel/lowering/stack.h"
#include "parallel/lowering/update.h"

namespace shardwright {

class TableLowering {
 public:
  /// `state` has a value for each buffer of the layout that the program takes. `real` is [samples, 1].
  TableLowering(const LoweringContext& context, const DeviceData& device, Values state, Value real, Mode mode);

  /// Looks up all of `lookups` at once, so none may depend on another. Each group has one exchange for them.
  /// Those for which `stands_alone` holds are not stacked, so that `weight_gradient` can be asked of them.
  std::map<NodeId, Columns> look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of,
                                    const NodeMap<bool>& stands_alone);

  Value weight_gradient(NodeId lookup, Value cotangent) const;

  /// Gives each table one update, from the gradients of all its lookups, and returns the state.
  /// `cotangent_of` gives the cotangents of some lookups, side by side.
  Values update(const std::function<Value(const std::vector<NodeId>&)>& cotangent_of, Value steps_done);

  Value out_of_range() const { return out_of_range_; }
  /// [groups, 2]: the rounds of the lookups and of the update.
  Value rounds() const;

 private:
  using Stacks = std::vector<LookupStack*>;

  struct GroupState {
    Stacks stacks;
    std::vector<Route> routes;  ///< One for each call of `look_up` that had the group.
    Value lookup_rounds;
    Value update_rounds;
  };

  void check_sizes(const std::vector<NodeId>& lookups) const;
  Route route_for(int64_t group, const Stacks& stacks) const;
  Values read_pieces(int64_t group, const Stacks& stacks);
  Values update_by_rounds(int64_t group, const GroupUpdate& update, const Values& state, const Values& gradients,
                          Value after);
  Values update_densely(int64_t group, const GroupUpdate& update, const Values& state, const Values& gradients) const;

  const LoweringContext& context_;
  const DeviceData& device_;
  Builder& builder_;
  Values state_;
  Value real_;
  Mode mode_;
  std::deque<LookupStack> stacks_;
  std::vector<GroupState> groups_;
  Value out_of_range_;
};

}  // namespace shardwright
