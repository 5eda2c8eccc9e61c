// A group under `fetch` in a program. Rows travel along a `Route`, and their gradients go back along the same one.
#pragma once

#include "parallel/tables/exchanges/fetch/route.h"
#include "parallel/tables/stacked_lowering.h"

namespace shardwright {

class FetchLowering : public StackedLowering {
 public:
  using StackedLowering::StackedLowering;

  Values update(const Values& state, const StepScalars& scalars, Value after) override;

 protected:
  Values pool(const FusedLookups&, const Stacks& stacks) override;

 private:
  Route route_for(const Stacks& stacks) const;

  std::vector<Route> routes_;  ///< One for each call of `look_up`.
};

}  // namespace shardwright
