#include "parallel/tables/exchanges/pool/lowering.h"

#include <algorithm>

namespace shardwright {

Values PoolLowering::pool(const FusedLookups& fusion, const Stacks& stacks) {
  const RowStore store = context_.store();
  const auto read = [&](Value rows) { return context_.group.format->decode(store.read(context_.weights, rows)); };
  const TableSettings settings(context_.step.model, context_.group.kind);
  const OwnerPooling& trip = trips_.emplace_back(
      context_, fusion, stacks, read, context_.mode == Mode::Train && settings.differ() ? &settings : nullptr);
  lookup_rounds_ = lookup_rounds_ + trip.rounds();
  if (fusion.units == 0) return trip.bring_results();
  Values results;
  for (const LookupStack* stack : stacks)
    results.push_back(context_.builder.zeros({context_.step.local_batch(), stack->results() * stack->width()}));
  return results;
}

std::vector<OwnedResults*> PoolLowering::at_owners() {
  std::vector<OwnedResults*> found;
  for (OwnerPooling& trip : trips_) {
    if (trip.fusion().units > 0) found.push_back(&trip);
  }
  return found;
}

Value PoolLowering::weight_gradient(NodeId lookup, Value cotangent) {
  OwnerPooling& trip =
      *std::ranges::find_if(trips_, [&](const OwnerPooling& each) { return each.fusion().learner == lookup; });
  trip.send_cotangents({cotangent});
  return trip.stacks()[0]->weight_gradients(trip.gain_gradients());
}

Value PoolLowering::take_cotangents(const CotangentOf& cotangent_of, Value magnitude) {
  for (const OwnerPooling& trip : trips_) {
    if (trip.fusion().units > 0) magnitude = magnitude + trip.gradient_magnitude();
  }
  return StackedLowering::take_cotangents(cotangent_of, magnitude);
}

Values PoolLowering::update(const Values& state, const StepScalars& scalars, Value after) {
  const GroupUpdate update(context_.step, context_.device, context_.number, scalars);
  std::vector<OwnedEntries> entries;
  for (OwnerPooling& trip : trips_) {
    if (!trip.has_cotangent()) {
      Values cotangents;
      for (const LookupStack* stack : trip.stacks()) cotangents.push_back(cotangents_.at(stack));
      trip.send_cotangents(cotangents);
    }
    entries.push_back(trip.entries());
  }
  Delivered delivered = update_owned(entries, context_.traffic.rounds, after, state, update);
  update_rounds_ = delivered.rounds;
  return std::move(delivered.state);
}

}  // namespace shardwright
