#include "parallel/cost.h"

#include <map>
#include <set>

#include "parallel/dense_cost.h"

namespace shardwright {
namespace {

using Ledger = std::map<std::string, Usage>;

void price_tables(const Model& model, const Plan& plan, const Layout& layout, const TableCost& tables, Ledger& ledger,
                  StepCost& cost) {
  const auto charge = [&](const std::string& cause, const Usage& usage) {
    ledger[cause] += usage;
    cost.table_seconds += tables.prices().seconds(usage);
  };
  std::vector<Meter> arenas(layout.arenas.size(), Meter(tables.devices()));
  for (const Group& group : layout.groups) {
    GroupMeters meters(group.exchange, tables.devices());
    for (const int64_t t : group.tables) {
      const Placement& placement = plan.tables[t];
      meters.add(tables.share(t, placement), placement, 1);
      if (!group.kind.lazy)
        arenas[group.arena].add(placement, {cell_bytes(model.tables[t], placement, layout.lanes)}, 1);
    }
    meters.settle({});
    const GroupShape shape = tables.shape(group);
    GroupTraffic& traffic = cost.traffic.emplace_back(meters.asked().amounts(), tables.rounds(shape, meters.load()));
    if (plan.tables[group.tables[0]].replicated) traffic.rows_per_owner.resize(1);
    charge(group_name(model, group), tables.usage(shape, meters.load(), traffic.rounds));
  }
  for (size_t a = 0; a < arenas.size(); ++a) {
    arenas[a].settle({});
    charge(layout.buffers[layout.arenas[a].first_buffer].name,
           tables.sweep_usage(layout.arenas[a].optimizer, arenas[a].level()));
  }
}

void price_dense(const Step& step, const Plan& plan, DenseCost& dense, Ledger& ledger, StepCost& cost) {
  NodeMap<NodeSharding> shardings(step.graph);
  for (const NodeId id : step.nodes) shardings[id] = shard_node(step.graph, step.graph[id], plan.dense[id], plan.mesh);
  for (const NodeId id : step.nodes) {
    Usage usage = dense.usage(id, plan.dense[id], shardings[id]);
    std::set<Sharding> wanted;
    for (const Use& use : dense.uses(id)) wanted.insert(dense.wanted(use, shardings[use.user]));
    for (const Sharding& sharding : wanted) usage += dense.reshard(id, shardings[id].result, sharding).usage;
    const double seconds = dense.prices().seconds(usage);
    if (seconds > 0) ledger[tensor_name(step, id)] += usage;
    cost.dense_seconds += seconds;
  }
}

}  // namespace

StepCost price_step(const Model& model, const Step& step, const Plan& plan, const Layout& layout) {
  const std::optional<FirstLayer> at_owners = layer_at_owners(step, plan.dense);
  StepCost cost;
  Ledger ledger;
  price_tables(model, plan, layout, TableCost(model, step, plan.cluster, at_owners), ledger, cost);
  DenseCost dense(model, step, plan.mesh, plan.cluster, at_owners);
  price_dense(step, plan, dense, ledger, cost);
  for (const auto& [cause, usage] : ledger) {
    for (size_t i = 0; i < kResources; ++i) {
      if (usage.amounts[i] > 0) cost.work.push_back({static_cast<Resource>(i), usage.amounts[i], cause});
    }
  }
  return cost;
}

}  // namespace shardwright
