#include "parallel/tables/exchanges/fetch/lowering.h"

#include <algorithm>

#include "parallel/tables/exchanges/fetch/rules.h"

namespace shardwright {

Route FetchLowering::route_for(const Stacks& stacks) const {
  const Graph& graph = context_.step.step.graph;
  Values owners, rows;
  std::map<int64_t, int64_t> entries;  // By table.
  for (const LookupStack* stack : stacks) {
    owners.push_back(stack->addresses().owner);
    rows.push_back(stack->addresses().row);
    for (const NodeId id : stack->lookups()) {
      entries[graph[id].get<attributes::Lookup>().table] +=
          context_.step.local_batch() * graph[graph[id].inputs[1]].type.sample_elements();
    }
  }
  int64_t most_rows = 0;
  for (const auto& [table, count] : entries) {
    most_rows += std::min(count, context_.step.model.tables[table].device_rows()) *
                 context_.step.plan.tables[table].column_parts;
  }
  return make_route({concatenate(owners, 0), concatenate(rows, 0)}, std::ssize(context_.traffic.rows_per_owner),
                    most_rows, std::ranges::max(context_.group.rows));
}

Values FetchLowering::pool(const FusedLookups&, const Stacks& stacks) {
  const RowStore store = context_.store();
  const Route& route = routes_.emplace_back(route_for(stacks));
  const Fetched fetched = fetch_rows(route, context_.traffic, context_.group.width, [&](Value rows) {
    const Value read = store.read(context_.weights, rows);
    return context_.group.traits().replicates ? read : context_.step.for_the_wire(read);
  });
  lookup_rounds_ = lookup_rounds_ + fetched.rounds;
  Values results;
  int64_t start = 0;
  for (LookupStack* stack : stacks) {
    const int64_t stop = start + stack->addresses().row.size(0);
    results.push_back(pool_locally(*stack, fetched.rows, slice(route.inverse, 0, start, stop)));
    start = stop;
  }
  return results;
}

Values FetchLowering::update(const Values& state, const StepScalars& scalars, Value after) {
  const Group& group = context_.group;
  const GroupUpdate update(context_, scalars);
  Stacks stacks;
  for (LookupStack& stack : stacks_) stacks.push_back(&stack);
  // Lookups that had to wait for others had their own exchange, but a row's gradients must all meet.
  const Route route = routes_.size() == 1 ? routes_[0] : route_for(stacks);
  // How a GPU rounds a sum depends on where its terms lie among the sorted ones. The host decides where an indexed
  // table's rows are, so its gradients are summed by the first entry of each row instead.
  std::optional<Value> first_entries;
  if (group.indexed && context_.builder.dialect().for_gpu) {
    const Value none = context_.builder.full(route.rows.type(), kNoRow);
    first_entries = scatter(none, route.inverse, context_.builder.iota(route.inverse.shape(), 0), {Reduction::Min});
  }
  Value by_row = first_entries ? context_.builder.zeros({route.inverse.size(0), group.width})
                               : zeros_by_unique(route, group.width);
  Values piece_settings, piece_uniques;
  int64_t start = 0;
  for (const LookupStack* stack : stacks) {
    const int64_t stop = start + stack->addresses().row.size(0);
    const Value uniques = slice(route.inverse, 0, start, stop);
    piece_uniques.push_back(stack->only_touched(uniques));
    const Value places = first_entries ? stack->only_touched(gather(*first_entries, uniques)) : piece_uniques.back();
    by_row = stack->add_gradients(cotangents_.at(stack), by_row, places);
    piece_settings.push_back(stack->per_piece([&](int64_t table) { return update.settings().of(table); }));
    start = stop;
  }
  if (first_entries) by_row = gather(by_row, *first_entries);
  const Value row_settings = gather(concatenate(piece_settings, 0), route.source);
  std::optional<Value> touched;
  if (!std::ranges::all_of(stacks, &LookupStack::touches_all)) {
    const Value uniques = concatenate(piece_uniques, 0);
    const Value ones = context_.builder.full({DType::Float32, uniques.shape()}, 1);
    touched = scatter_add(context_.builder.zeros(route.rows.shape()), uniques, ones) > 0;
  }

  const auto payload = [&](Value uniques) {
    Values parts = {gather(by_row, uniques)};
    if (group.row_cells > 1) {
      // The pieces of an entry are consecutive, so one of them leads to the uniques of the whole row.
      const Value piece = gather(route.source, uniques);
      const Value first_piece = as_column(piece - piece % group.row_cells);
      const Value of_whole_row =
          gather(route.inverse, flatten(first_piece + context_.builder.iota({1, group.row_cells}, 1)));
      parts[0] = concatenate({parts[0], reshape(gather(by_row, of_whole_row), {uniques.size(0), -1})}, 1);
    }
    parts[0] = context_.step.for_the_wire(parts[0]);
    if (update.settings().differ()) parts.push_back(gather(row_settings, uniques));
    return parts;
  };
  const auto apply = [&](const Values& now, Value rows, const Values& parts) {
    return update.update_rows(now, rows, as_floats(parts[0]), parts.size() > 1 ? std::optional(parts[1]) : std::nullopt,
                              /*are_in_order=*/context_.step.devices() == 1 && !touched);
  };
  Delivered delivered = deliver(route, touched, context_.traffic, after, state, payload, apply);
  update_rounds_ = delivered.rounds;
  return std::move(delivered.state);
}

std::unique_ptr<ExchangeLowering> FetchRules::lower(const GroupContext& context) const {
  return std::make_unique<FetchLowering>(context);
}

}  // namespace shardwright
