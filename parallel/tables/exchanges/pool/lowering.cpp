// A group under `pool` in a program. Each fusion of its lookups has its own trip to the owners, and all share one
// update.

#include <algorithm>

#include "parallel/tables/exchanges/pool/owner_pooling.h"
#include "parallel/tables/exchanges/pool/rules.h"
#include "parallel/tables/stacked_lowering.h"

namespace shardwright {
namespace {

class PoolLowering final : public StackedLowering {
 public:
  using StackedLowering::StackedLowering;

  std::vector<OwnedResults*> at_owners() override {
    std::vector<OwnedResults*> found;
    for (OwnerPooling& trip : trips_) {
      if (trip.fusion().units > 0) found.push_back(&trip);
    }
    return found;
  }

  Value weight_gradient(NodeId lookup, Value cotangent) override {
    OwnerPooling& trip =
        *std::ranges::find_if(trips_, [&](const OwnerPooling& each) { return each.fusion().learner == lookup; });
    trip.send_cotangents({cotangent});
    return trip.stacks()[0]->weight_gradients(trip.gain_gradients());
  }

  Value take_cotangents(const CotangentOf& cotangent_of, Value magnitude) override {
    for (const OwnerPooling& trip : trips_) {
      if (trip.fusion().units > 0) magnitude = magnitude + trip.gradient_magnitude();
    }
    return StackedLowering::take_cotangents(cotangent_of, magnitude);
  }

  Values update(const Values& state, const StepScalars& scalars, Value after) override {
    const GroupUpdate update(context_, scalars);
    std::vector<OwnedEntries> entries;
    for (OwnerPooling& trip : trips_) {
      if (!trip.fusion().touches) continue;
      if (!trip.has_cotangent())
        trip.send_cotangents(collect(trip.stacks(), [&](const LookupStack* stack) { return cotangents_.at(stack); }));
      entries.push_back(trip.entries());
    }
    Delivered delivered = update_owned(entries, context_.traffic.rounds, after, state, update);
    update_rounds_ = delivered.rounds;
    return std::move(delivered.state);
  }

 private:
  Values pool(const FusedLookups& fusion, const Stacks& stacks) override {
    const TableSettings settings(context_.step.model, context_.group.kind);
    const OwnerPooling& trip = trips_.emplace_back(
        context_, fusion, stacks, context_.mode == Mode::Train && settings.differ() ? &settings : nullptr);
    lookup_rounds_ = lookup_rounds_ + trip.rounds();
    if (fusion.units == 0) return trip.bring_results();
    Values results;
    for (const LookupStack* stack : stacks)
      results.push_back(context_.builder.zeros({context_.step.local_batch(), stack->results() * stack->width()}));
    return results;
  }

  std::deque<OwnerPooling> trips_;
};

}  // namespace

std::unique_ptr<ExchangeLowering> PoolRules::lower(const GroupContext& context) const {
  return std::make_unique<PoolLowering>(context);
}

}  // namespace shardwright
