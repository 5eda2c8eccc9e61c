#include "parallel/tables/table_lowering.h"

#include <algorithm>

#include "parallel/tables/exchange_rules.h"
#include "parallel/tables/in_shared_memory.h"
#include "parallel/tables/stack.h"

namespace shardwright {

TableLowering::TableLowering(const LoweringContext& context, const std::vector<GroupTraffic>& traffic,
                             const DeviceData& device, const LookupFusions& fusions, Values state, Value real,
                             Mode mode)
    : context_(context),
      builder_(*real.builder),
      state_(std::move(state)),
      out_of_range_(builder_.scalar(DType::Int32, 0)),
      is_read_(traffic.size()) {
  for (int64_t g = 0; g < std::ssize(traffic); ++g) {
    const Group& group = context.layout.groups[g];
    const Arena& arena = context.layout.arenas[group.arena];
    const auto first = state_.begin() + arena.first_buffer;
    const Values ids(first + arena.tensors(), first + arena.buffers());
    const GroupContext own{context,       device, fusions, builder_,   mode,   real, out_of_range_,
                           out_of_range_, g,      group,   traffic[g], *first, ids};
    const bool shares = context.shares_memory && why_exchanged(context.model, group, fusions.any_at_owners()).empty();
    groups_.push_back(shares ? lower_in_shared_memory(own) : rules_of(group.exchange).lower(own));
  }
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

int64_t TableLowering::group_of(NodeId lookup) const {
  return context_.layout.tables[context_.step.graph[lookup].get<attributes::Lookup>().table].group;
}

ExchangeLowering& TableLowering::enter(int64_t group) {
  builder_.set_cause(cause_of(context_.model, context_.layout.groups[group]));
  return *groups_[group];
}

std::map<NodeId, Columns> TableLowering::look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of) {
  check_sizes(lookups);
  // Groups whose ids the host has prepared wait for nothing, so they go first.
  std::map<std::pair<bool, int64_t>, std::vector<NodeId>> by_group;
  for (const NodeId id : lookups)
    by_group[{!context_.layout.groups[group_of(id)].traits().staged_on_host, group_of(id)}].push_back(id);
  std::map<NodeId, Columns> results;
  for (const auto& [key, members] : by_group) {
    is_read_[key.second] = true;
    results.merge(enter(key.second).look_up(members, columns_of));
  }
  return results;
}

std::vector<OwnedResults*> TableLowering::at_owners() {
  std::vector<OwnedResults*> found;
  for (const auto& group : groups_) std::ranges::copy(group->at_owners(), std::back_inserter(found));
  return found;
}

Value TableLowering::weight_gradient(NodeId lookup, Value cotangent) {
  return enter(group_of(lookup)).weight_gradient(lookup, cotangent);
}

Value TableLowering::take_cotangents(const CotangentOf& cotangent_of) {
  Value magnitude = builder_.scalar(DType::Float32, 0);
  for (int64_t g = 0; g < std::ssize(groups_); ++g) {
    if (has_gradient(g)) magnitude = enter(g).take_cotangents(cotangent_of, magnitude);
  }
  return magnitude;
}

ScanLowering& TableLowering::enter_scans(NodeId scan) {
  const int64_t group = context_.layout.tables[context_.step.graph[scan].get<attributes::Scan>().table].group;
  return scans_.try_emplace(group, enter(group).context()).first->second;
}

Value TableLowering::scan(NodeId id, const Values& operands) { return enter_scans(id).lower(id, operands); }

Value TableLowering::take_scan_cotangent(NodeId scan, Value cotangent) {
  return enter_scans(scan).take_cotangent(scan, cotangent);
}

Value TableLowering::lookups_done() const {
  Value rounds = builder_.scalar(DType::Int32, 0);
  for (const auto& group : groups_) rounds = rounds + group->lookup_rounds();
  return rounds;
}

Values TableLowering::deliver(int64_t group, const Values& state, const StepScalars& scalars, Value after) {
  ExchangeLowering& exchange = enter(group);
  if (!context_.layout.groups[group].swept) return exchange.update(state, scalars, after);
  const ScanLowering& scans = scans_.at(group);
  if (!listed_.contains(group)) {
    StepScalars listing = scalars;
    listing.delivery = Delivery::List;
    listed_[group] = exchange.update(scans.empty_list(), listing, after);
  }
  return scans.sweep(state, listed_[group], scalars);
}

Value TableLowering::squared_norm(StepScalars scalars) {
  scalars.delivery = Delivery::Measure;
  const Cause cause = builder_.cause();
  const Value after = lookups_done(), zero = builder_.scalar(DType::Float32, 0);
  Value squares = zero;
  for (int64_t g = 0; g < std::ssize(groups_); ++g) {
    if (!has_gradient(g)) continue;
    const Value own = deliver(g, {zero}, scalars, after)[0];
    squares = squares + own / (context_.layout.groups[g].traits().replicates ? context_.devices() : 1);
  }
  builder_.set_cause(cause);
  return all_reduce(squares, Reduction::Sum, builder_.mesh().all_axes());
}

Values TableLowering::update(const StepScalars& scalars) {
  const Layout& layout = context_.layout;
  const Value after = lookups_done();

  for (int64_t a = 0; a < std::ssize(layout.arenas); ++a) {
    const Optimizer& optimizer = layout.arenas[a].optimizer;
    if (optimizer.is_frozen()) continue;
    const auto first = state_.begin() + layout.arenas[a].first_buffer;
    Values state(first, first + layout.arenas[a].tensors());
    const auto update_groups = [&](Values now) {
      for (int64_t g = 0; g < std::ssize(layout.groups); ++g) {
        if (layout.groups[g].arena == a && is_read_[g]) now = deliver(g, now, scalars, after);
      }
      return now;
    };
    const auto sweep_all = [&](UpdatePart part, const Values& now, Value gradient) {
      builder_.set_cause(layout.cause_of(layout.arenas[a]));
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
  for (const auto& group : groups_) {
    for (const Value rounds : {group->lookup_rounds(), group->update_rounds()}) counts.push_back(flatten(rounds));
  }
  return reshape(concatenate(counts, 0), {-1, 2});
}

}  // namespace shardwright
