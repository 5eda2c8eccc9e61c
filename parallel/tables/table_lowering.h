// The tables' share of a program: looking rows up, and updating them.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "parallel/tables/exchanges/pool/owner_pooling.h"
#include "parallel/tables/exchanges/sparsecore/lowering.h"

namespace shardwright {

class TableLowering {
 public:
  /// `state` has a value for each buffer of the layout that the program takes. `real` is [samples, 1].
  TableLowering(const LoweringContext& context, const DeviceData& device, const LookupFusions& fusions, Values state,
                Value real, Mode mode);

  /// Looks up all of `lookups` at once, so none may depend on another. Zeros stand for results that stay at the owners.
  std::map<NodeId, Columns> look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of);
  /// The exchanges that have those.
  std::vector<OwnerPooling*> at_owners();

  Value weight_gradient(NodeId lookup, Value cotangent);

  /// `cotangent_of` gives the cotangents of some lookups, side by side. Returns this device's share of the magnitudes
  /// of all the terms of the tables' gradients.
  using CotangentOf = std::function<Value(const std::vector<NodeId>&)>;
  Value take_cotangents(const CotangentOf& cotangent_of);
  /// From those, gives each table one update for all its lookups, and returns the state.
  Values update(const StepScalars& scalars);

  Value out_of_range() const { return out_of_range_; }
  /// [groups, 2]: the rounds of the lookups and of the update.
  Value rounds() const;

 private:
  using Stacks = std::vector<LookupStack*>;

  struct GroupState {
    Stacks stacks;
    std::vector<Route> routes;  ///< One for each call of `look_up` that had the group.
    std::deque<OwnerPooling> pools;
    std::optional<SparseCoreExchange> sparsecore;
    Value lookup_rounds;
    Value update_rounds;
  };

  void check_sizes(const std::vector<NodeId>& lookups) const;
  Route route_for(int64_t group, const Stacks& stacks) const;
  Values pool_locally(int64_t group, const Stacks& stacks);
  Values pool_results(int64_t group, const FusedLookups& fusion, const Stacks& stacks);
  std::map<NodeId, Columns> look_up_on_sparsecore(int64_t group, const std::vector<NodeId>& lookups);
  Values cotangents_of(const Stacks& stacks) const;
  Values update_group(int64_t group, const Values& state, const StepScalars& scalars, Value after);
  Delivered update_by_rounds(int64_t group, const GroupUpdate& update, const Values& state, const Values& cotangents,
                             Value after) const;
  Values update_densely(int64_t group, const GroupUpdate& update, const Values& state, const Values& cotangents) const;

  const LoweringContext& context_;
  const DeviceData& device_;
  const LookupFusions& fusions_;
  Builder& builder_;
  Values state_;
  Value real_;
  Mode mode_;
  std::deque<LookupStack> stacks_;
  std::deque<GroupState> groups_;
  std::map<const LookupStack*, Value> cotangents_;
  Value out_of_range_;
};

}  // namespace shardwright
