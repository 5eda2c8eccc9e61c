// What all exchanges share whose ids are values of the program.
#pragma once

#include <deque>

#include "parallel/tables/stack.h"

namespace shardwright {

/// It puts lookups that are alike into stacks, and leaves it to the exchange how a stack gets its rows.
class StackedLowering : public ExchangeLowering {
 public:
  using ExchangeLowering::ExchangeLowering;

  std::map<NodeId, Columns> look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of) final;
  Value weight_gradient(NodeId lookup, Value cotangent) override;
  Value take_cotangents(const CotangentOf& cotangent_of, Value magnitude) override;

 protected:
  using Stacks = std::vector<LookupStack*>;

  /// What else lookups must have in common to be in one stack.
  virtual Sizes own_key(NodeId /*lookup*/) const { return {}; }
  /// For each stack, its results side by side. Where the owners pool, the stacks are all of `fusion`.
  virtual Values pool(const FusedLookups& fusion, const Stacks& stacks) = 0;
  /// For rows that have come to the samples' device. Each piece has row `index` of `source`.
  Value pool_locally(LookupStack& stack, Value source, Value index) const;

  const FusedLookups& fusion_of(NodeId lookup) const { return context_.fusions.all[context_.fusions.of[lookup]]; }

  std::deque<LookupStack> stacks_;
  std::map<const LookupStack*, Value> cotangents_;
};

}  // namespace shardwright
