#include "parallel/tables/table_lowering.h"

#include <algorithm>

#include "parallel/ir/bfloat16.h"
#include "support/fail.h"

namespace shardwright {

TableLowering::TableLowering(const LoweringContext& context, const DeviceData& device, const LookupFusions& fusions,
                             Values state, Value real, Mode mode)
    : context_(context),
      device_(device),
      fusions_(fusions),
      builder_(*real.builder),
      state_(std::move(state)),
      real_(real),
      mode_(mode),
      out_of_range_(builder_.scalar(DType::Int32, 0)) {
  for (size_t group = 0; group < context.layout.groups.size(); ++group)
    groups_.push_back({.lookup_rounds = out_of_range_, .update_rounds = out_of_range_});
}

void TableLowering::check_sizes(const std::vector<NodeId>& lookups) const {
  const Graph& graph = context_.step.graph;
  int64_t pieces = 0;
  int64_t results = 0;
  for (const NodeId id : lookups) {
    const Node& node = graph[id];
    const int64_t table = node.get<attributes::Lookup>().table;
    pieces += graph[node.inputs[1]].type.sample_elements() * context_.plan.tables[table].column_parts;
    results += node.type.sample_elements() / context_.model.tables[table].width();
    check_piece_limits(context_, id, pieces, results);
  }
}

Route TableLowering::route_for(int64_t group, const Stacks& stacks) const {
  const Graph& graph = context_.step.graph;
  Values owners, rows;
  std::map<int64_t, int64_t> entries;  // By table.
  for (const LookupStack* stack : stacks) {
    owners.push_back(stack->addresses().owner);
    rows.push_back(stack->addresses().row);
    for (const NodeId id : stack->lookups()) {
      entries[graph[id].get<attributes::Lookup>().table] +=
          context_.local_batch() * graph[graph[id].inputs[1]].type.sample_elements();
    }
  }
  int64_t most_rows = 0;
  for (const auto& [table, count] : entries) {
    most_rows += std::min(count, context_.model.tables[table].rows()) * context_.plan.tables[table].column_parts;
  }
  return make_route({concatenate(owners, 0), concatenate(rows, 0)}, std::ssize(context_.traffic[group].rows_per_owner),
                    most_rows);
}

/// For each stack, its results side by side, from rows that are brought to the samples.
Values TableLowering::pool_locally(int64_t group, const Stacks& stacks) {
  const Group& layout = context_.layout.groups[group];
  const RowStore store = device_.store(group, false);
  const Value weights = state_[context_.layout.arenas[layout.arena].first_buffer];
  Values results;
  const auto pool = [&](LookupStack& stack, Value source, Value index) {
    results.push_back(stack.pool(as_floats(source), index, fusions_.all[fusions_.of[stack.lookups()[0]]].keeps_rows()));
  };
  if (layout.exchange == Exchange::AllReduce) {
    for (LookupStack* stack : stacks) pool(*stack, store.read_all(weights, layout.rows[0]), stack->addresses().row);
    return results;
  }
  if (layout.exchange == Exchange::AllGather && (mode_ == Mode::Predict || layout.kind.is_frozen())) {
    for (LookupStack* stack : stacks) {
      const Value rows = stack->addresses().row;
      const Value positions = builder_.iota(rows.shape(), 0);
      pool(*stack, store.read(weights, rows), select(rows < kNoRow, positions, kNoRow));
    }
    return results;
  }

  GroupState& state = groups_[group];
  const Route& route = state.routes.emplace_back(route_for(group, stacks));
  const Fetched fetched = fetch_rows(route, context_.traffic[group], layout.width, [&](Value rows) {
    const Value read = store.read(weights, rows);
    return layout.exchange == Exchange::Fetch ? context_.for_the_wire(read) : read;
  });
  state.lookup_rounds = state.lookup_rounds + fetched.rounds;
  int64_t start = 0;
  for (LookupStack* stack : stacks) {
    const int64_t stop = start + stack->addresses().row.size(0);
    pool(*stack, fetched.rows, slice(route.inverse, 0, start, stop));
    start = stop;
  }
  return results;
}

/// For each stack, its results side by side.
Values TableLowering::pool_results(int64_t group, const FusedLookups& fusion, const Stacks& stacks) {
  const Group& layout = context_.layout.groups[group];
  if (layout.exchange != Exchange::Pool) return pool_locally(group, stacks);
  const RowStore store = device_.store(group, false);
  const Value weights = state_[context_.layout.arenas[layout.arena].first_buffer];
  const TableSettings settings(context_.model, layout.kind);
  GroupState& state = groups_[group];
  const OwnerPooling& exchange = state.pools.emplace_back(
      context_, group, fusion, stacks, [&](Value rows) { return as_floats(store.read(weights, rows)); },
      mode_ == Mode::Train && settings.differ() ? &settings : nullptr);
  state.lookup_rounds = state.lookup_rounds + exchange.rounds();
  if (fusion.units == 0) return exchange.bring_results();
  Values results;
  for (const LookupStack* stack : stacks)
    results.push_back(builder_.zeros({context_.local_batch(), stack->results() * stack->width()}));
  return results;
}

std::map<NodeId, Columns> TableLowering::look_up_on_sparsecore(int64_t group, const std::vector<NodeId>& lookups) {
  const Group& layout = context_.layout.groups[group];
  builder_.set_cause(group_name(context_.model, layout));
  const SparseCoreExchange& exchange = groups_[group].sparsecore.emplace(context_, builder_, group, lookups);
  groups_[group].lookup_rounds = exchange.minibatches();
  out_of_range_ = out_of_range_ + exchange.out_of_range();
  return exchange.look_up(state_[context_.layout.arenas[layout.arena].first_buffer]);
}

std::map<NodeId, Columns> TableLowering::look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of) {
  check_sizes(lookups);
  // A group has one exchange for all its lookups, or under `pool` one for each fusion.
  std::map<std::pair<int64_t, int64_t>, std::map<Sizes, std::vector<NodeId>>> by_exchange;
  std::map<int64_t, std::vector<NodeId>> on_sparsecore;
  for (const NodeId id : lookups) {
    const Node& node = context_.step.graph[id];
    const int64_t group = context_.layout.tables[node.get<attributes::Lookup>().table].group;
    if (context_.layout.groups[group].on_sparsecore()) {
      on_sparsecore[group].push_back(id);
      continue;
    }
    Sizes key = stacking_key(context_, node);
    key.push_back(fusions_.of[id]);
    by_exchange[{group, context_.layout.groups[group].exchange == Exchange::Pool ? fusions_.of[id] : 0}][key].push_back(
        id);
  }
  std::map<NodeId, Columns> results;
  for (const auto& [group, members] : on_sparsecore) results.merge(look_up_on_sparsecore(group, members));
  for (const auto& [exchange, alike] : by_exchange) {
    const auto [group, fusion] = exchange;
    builder_.set_cause(group_name(context_.model, context_.layout.groups[group]));
    Stacks stacks;
    for (const auto& [key, members] : alike) {
      const bool learns_weights = fusions_.all[fusions_.of[members[0]]].learner.has_value();
      stacks.push_back(&stacks_.emplace_back(context_, members, columns_of, real_, learns_weights));
      groups_[group].stacks.push_back(stacks.back());
      out_of_range_ = out_of_range_ + stacks.back()->out_of_range();
    }
    const Values pooled = pool_results(group, fusions_.all[fusion], stacks);
    for (size_t s = 0; s < stacks.size(); ++s) {
      int64_t start = 0;
      for (const NodeId id : stacks[s]->lookups()) {
        const int64_t width = context_.step.graph[id].type.sample_elements();
        results[id] = Columns(pooled[s]).slice(start, width);
        start += width;
      }
    }
  }
  return results;
}

std::vector<OwnerPooling*> TableLowering::at_owners() {
  std::vector<OwnerPooling*> found;
  for (GroupState& group : groups_) {
    for (OwnerPooling& exchange : group.pools) {
      if (exchange.fusion().units > 0) found.push_back(&exchange);
    }
  }
  return found;
}

Value TableLowering::weight_gradient(NodeId lookup, Value cotangent) {
  const int64_t group = context_.layout.tables[context_.step.graph[lookup].get<attributes::Lookup>().table].group;
  builder_.set_cause(group_name(context_.model, context_.layout.groups[group]));
  for (OwnerPooling& exchange : groups_[group].pools) {
    if (exchange.fusion().learner != lookup) continue;
    exchange.send_cotangents({cotangent});
    return exchange.stacks()[0]->weight_gradients(exchange.gain_gradients());
  }
  const auto stack = std::find_if(stacks_.begin(), stacks_.end(),
                                  [&](const LookupStack& other) { return other.lookups() == std::vector{lookup}; });
  ensure(stack != stacks_.end(), "a lookup with learned weights was stacked");
  return stack->weight_gradients(stack->gain_gradients(cotangent));
}

Delivered TableLowering::update_by_rounds(int64_t group, const GroupUpdate& update, const Values& state,
                                          const Values& cotangents, Value after) const {
  const Group& layout = context_.layout.groups[group];
  const Stacks& stacks = groups_[group].stacks;
  // Lookups that had to wait for others had their own exchange, but a row's gradients must all meet.
  const Route route = groups_[group].routes.size() == 1 ? groups_[group].routes[0] : route_for(group, stacks);
  // XLA would share a fill of plain zeros with the lookup, and copy it.
  Value by_slot = builder_.full({DType::Float32, {route.rows.size(0), layout.width}}, -0.0);
  Values piece_settings, piece_slots;
  int64_t start = 0;
  for (size_t s = 0; s < stacks.size(); ++s) {
    const int64_t stop = start + stacks[s]->addresses().row.size(0);
    piece_slots.push_back(stacks[s]->without_idle(slice(route.inverse, 0, start, stop)));
    by_slot = stacks[s]->add_gradients(cotangents[s], by_slot, piece_slots.back());
    piece_settings.push_back(stacks[s]->per_piece([&](int64_t table) { return update.settings().of(table); }));
    start = stop;
  }
  const Value slot_settings = gather(concatenate(piece_settings, 0), route.source);
  std::optional<Value> touched;
  if (std::ranges::any_of(stacks, &LookupStack::learns_weights)) {
    const Value slots = concatenate(piece_slots, 0);
    const Value ones = builder_.full({DType::Float32, slots.shape()}, 1);
    touched = scatter_add(builder_.zeros(route.rows.shape()), slots, ones) > 0;
  }

  const auto payload = [&](Value slots) {
    Values parts = {gather(by_slot, slots)};
    if (layout.row_cells > 1) {
      // The pieces of an entry are consecutive, so one of them leads to the slots of the whole row.
      const Value piece = gather(route.source, slots);
      const Value first_piece = as_column(piece - piece % layout.row_cells);
      const Value row_slots = gather(route.inverse, flatten(first_piece + builder_.iota({1, layout.row_cells}, 1)));
      parts[0] = concatenate({parts[0], reshape(gather(by_slot, row_slots), {slots.size(0), -1})}, 1);
    }
    parts[0] = context_.for_the_wire(parts[0]);
    if (update.settings().differ()) parts.push_back(gather(slot_settings, slots));
    return parts;
  };
  const auto apply = [&](const Values& now, Value rows, const Values& parts) {
    return update.update_rows(now, rows, as_floats(parts[0]),
                              parts.size() > 1 ? std::optional(parts[1]) : std::nullopt);
  };
  return deliver(route, touched, context_.traffic[group], after, state, payload, apply);
}

Values TableLowering::update_densely(int64_t group, const GroupUpdate& update, const Values& state,
                                     const Values& cotangents) const {
  const Group& layout = context_.layout.groups[group];
  Value total = builder_.zeros({layout.rows[0], layout.width});
  Value hits = builder_.zeros({layout.rows[0]});
  for (size_t s = 0; s < cotangents.size(); ++s) {
    const LookupStack& stack = *groups_[group].stacks[s];
    const Value rows = stack.without_idle(stack.addresses().row);
    total = stack.add_gradients(cotangents[s], total, rows);
    hits = scatter_add(hits, rows, builder_.full({DType::Float32, rows.shape()}, 1));
  }
  // XLA sends both with the dense gradients, and joining them here would cost a copy.
  total = all_reduce(total, Reduction::Sum, builder_.mesh().all_axes());
  hits = all_reduce(hits, Reduction::Sum, builder_.mesh().all_axes());
  return update.update_all(state, total, as_column(hits > 0));
}

Value TableLowering::take_cotangents(const CotangentOf& cotangent_of) {
  Value magnitude = builder_.scalar(DType::Float32, 0);
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (context_.layout.groups[g].kind.is_frozen()) continue;
    builder_.set_cause(group_name(context_.model, context_.layout.groups[g]));
    GroupState& group = groups_[g];
    if (group.sparsecore) magnitude = magnitude + group.sparsecore->take_cotangents(cotangent_of);
    for (const OwnerPooling& pool : group.pools) {
      if (pool.fusion().units > 0) magnitude = magnitude + pool.gradient_magnitude();
    }
    for (const LookupStack* stack : group.stacks) {
      if (fusions_.all[fusions_.of[stack->lookups()[0]]].units > 0) continue;
      cotangents_[stack] = cotangent_of(stack->lookups());
      magnitude = magnitude + stack->gradient_magnitude(cotangents_[stack]);
    }
  }
  return magnitude;
}

Values TableLowering::cotangents_of(const Stacks& stacks) const {
  Values cotangents;
  for (const LookupStack* stack : stacks) cotangents.push_back(cotangents_.at(stack));
  return cotangents;
}

Values TableLowering::update_group(int64_t group, const Values& state, const StepScalars& scalars, Value after) {
  if (const auto& sparsecore = groups_[group].sparsecore) {
    groups_[group].update_rounds = sparsecore->minibatches();
    return sparsecore->update(state, scalars);
  }
  const Exchange exchange = context_.layout.groups[group].exchange;
  const GroupUpdate update(context_, device_, group, scalars);
  Delivered delivered;
  if (exchange == Exchange::Pool) {
    std::vector<OwnedEntries> entries;
    for (OwnerPooling& pool : groups_[group].pools) {
      if (!pool.has_cotangent()) pool.send_cotangents(cotangents_of(pool.stacks()));
      entries.push_back(pool.entries());
    }
    delivered = update_owned(entries, context_.traffic[group].rounds, after, state, update);
  } else {
    const Values cotangents = cotangents_of(groups_[group].stacks);
    if (exchange == Exchange::AllReduce) return update_densely(group, update, state, cotangents);
    delivered = update_by_rounds(group, update, state, cotangents, after);
  }
  groups_[group].update_rounds = delivered.rounds;
  return std::move(delivered.state);
}

Values TableLowering::update(const StepScalars& scalars) {
  const Layout& layout = context_.layout;
  Value lookups_done = builder_.scalar(DType::Int32, 0);
  for (const GroupState& group : groups_) lookups_done = lookups_done + group.lookup_rounds;

  for (int64_t a = 0; a < std::ssize(layout.arenas); ++a) {
    const Optimizer& optimizer = layout.arenas[a].optimizer;
    if (optimizer.is_frozen()) continue;
    const auto first = state_.begin() + layout.arenas[a].first_buffer;
    Values state(first, first + 1 + std::ssize(slots_of(optimizer)));
    const auto update_groups = [&](Values now) {
      for (int64_t g = 0; g < std::ssize(layout.groups); ++g) {
        if (layout.groups[g].arena != a || (groups_[g].stacks.empty() && !groups_[g].sparsecore)) continue;
        builder_.set_cause(group_name(context_.model, layout.groups[g]));
        now = update_group(g, now, scalars, lookups_done);
      }
      return now;
    };
    const auto sweep_all = [&](UpdatePart part, const Values& now, Value gradient) {
      builder_.set_cause(layout.buffers[layout.arenas[a].first_buffer].name);
      return sweep(context_.model, optimizer, part, now, gradient, scalars);
    };
    const Value zeros = builder_.zeros(state[0].shape());
    if (optimizer.lazy) {
      state = update_groups(state);
    } else if (needs_dense_gradient(optimizer)) {
      state = sweep_all(UpdatePart::Whole, state, update_groups({zeros})[0]);
    } else {
      state = sweep_all(UpdatePart::Move, update_groups(sweep_all(UpdatePart::Decay, state, zeros)), zeros);
    }
    std::copy(state.begin(), state.end(), first);
  }
  return state_;
}

Value TableLowering::rounds() const {
  Values counts;
  for (const GroupState& group : groups_) {
    for (const Value rounds : {group.lookup_rounds, group.update_rounds}) counts.push_back(flatten(rounds));
  }
  return reshape(concatenate(counts, 0), {-1, 2});
}

}  // namespace shardwright
