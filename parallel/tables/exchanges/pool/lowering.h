// A group under `pool` in a program. Each fusion of its lookups has its own trip to the owners, and all share one
// update.
#pragma once

#include "parallel/tables/exchanges/pool/owner_pooling.h"
#include "parallel/tables/stacked_lowering.h"

namespace shardwright {

class PoolLowering final : public StackedLowering {
 public:
  using StackedLowering::StackedLowering;

  std::vector<OwnedResults*> at_owners() override;
  Value weight_gradient(NodeId lookup, Value cotangent) override;
  Value take_cotangents(const CotangentOf& cotangent_of, Value magnitude) override;
  Values update(const Values& state, const StepScalars& scalars, Value after) override;

 private:
  Values pool(const FusedLookups& fusion, const Stacks& stacks) override;

  std::deque<OwnerPooling> trips_;
};

}  // namespace shardwright
