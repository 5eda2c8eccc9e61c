#include "parallel/analysis/cost.h"

#include <map>
#include <set>

#include "parallel/dense/dense_cost.h"

namespace shardwright {
namespace {

using Ledger = std::map<Cause, Usage>;

GroupLoads measure(const Group& group, const Plan& plan, const TableCost& tables) {
  GroupLoads loads(group.exchange, tables.devices());
  for (const int64_t t : group.tables) loads.add(tables.share(t, plan.tables[t]), plan.tables[t], 1);
  loads.settle({});
  return loads;
}

void price_tables(const Model& model, const Plan& plan, const Layout& layout, const TableCost& tables, Ledger& ledger,
                  StepCost& cost) {
  const auto charge = [&](const Cause& cause, const Usage& usage) {
    ledger[cause] += usage;
    cost.table_seconds += tables.prices().seconds(usage);
  };
  std::vector<DeviceLoads> arenas(layout.arenas.size(), DeviceLoads(tables.devices()));
  for (const Group& group : layout.groups) {
    for (const int64_t t : group.kind.lazy ? Sizes{} : group.tables)
      arenas[group.arena].add(plan.tables[t], {cell_bytes(model.tables[t], plan.tables[t], layout.lanes)}, 1);
    const GroupLoads loads = measure(group, plan, tables);
    const GroupShape shape = tables.shape(group);
    GroupTraffic& traffic =
        cost.traffic.emplace_back(loads.asked().amounts(), tables.rounds(shape, loads.load()), loads.load().even);
    if (group.traits().replicates) traffic.rows_per_owner.resize(1);
    for (const int64_t t : group.tables) traffic.demand.push_back(tables.demand(t));
    charge(cause_of(model, group), tables.usage(shape, loads.load(), traffic.rounds));
  }
  for (size_t a = 0; a < arenas.size(); ++a) {
    arenas[a].settle({});
    charge(layout.cause_of(layout.arenas[a]), tables.sweep_usage(layout.arenas[a].optimizer, arenas[a].level()));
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
    if (seconds > 0) ledger[cause_of(step, id)] += usage;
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
    for (const ResourceEntry& entry : resources()) {
      if (usage[entry.resource] > 0) cost.work.push_back({entry.resource, usage[entry.resource], cause});
    }
  }
  return cost;
}

std::vector<OwnerLoad> owner_loads(const Model& model, const Step& step, const Plan& plan, const Layout& layout) {
  const TableCost tables(model, step, plan.cluster, layer_at_owners(step, plan.dense));
  std::vector<OwnerLoad> owners(tables.devices());
  for (const Group& group : layout.groups) {
    if (group.traits().replicates) continue;
    const GroupLoads loads = measure(group, plan, tables);
    const GroupShape shape = tables.shape(group);
    const auto seconds = [&](const GroupLoad& load) {
      return tables.prices().seconds(tables.least_usage(shape, load));
    };
    const double busiest = seconds(loads.load());
    for (int64_t device = 0; device < tables.devices(); ++device) {
      const GroupLoad own = loads.load_on(device);
      const auto [received, sent] = shape.rules->owner_bytes(tables.context(), shape, own);
      owners[device].idle_seconds += busiest - seconds(own);
      owners[device].bytes_from_each += received;
      owners[device].bytes_to_each += sent;
    }
  }
  return owners;
}

}  // namespace shardwright
