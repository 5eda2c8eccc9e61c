#include "parallel/analysis/cost.h"

#include <map>
#include <set>

#include "parallel/dense/dense_cost.h"
#include "parallel/dense/recomputation.h"

namespace shardwright {
namespace {

using Ledger = std::map<Cause, Usage>;

GroupLoads measure(const Group& group, const Plan& plan, const TableCost& tables) {
  GroupLoads loads(group.exchange, tables.devices());
  for (const int64_t t : group.tables) loads.add(tables.share(t, plan.tables[t]), plan.tables[t], 1);
  loads.settle({});
  return loads;
}

void charge_tables(const Model& model, const Plan& plan, const Layout& layout, const TableCost& tables, Ledger& ledger,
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
    cost.exchange_bytes += tables.temporary_bytes(shape, loads.load());
    if (group.traits().staged_on_host) cost.host_seconds += loads.load().even.ids * plan.cluster.chip.host_id_seconds;
    if (group.traits().replicates) traffic.rows_per_owner.resize(1);
    for (const int64_t t : group.tables) traffic.demand.push_back(tables.demand(t));
    charge(cause_of(model, group), tables.usage(shape, loads.load(), traffic.rounds));
  }
  cost.caches.resize(model.tables.size());
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    const Table& table = model.tables[t];
    if (!table.is_indexed()) continue;
    cost.caches[t] = predict_cache(model, table, tables.demand(t), table.device_rows());
    const IndexCost index = price_index(model, table, cost.caches[t], plan.cluster);
    charge(cause_of(model, layout.groups[layout.tables[t].group]), index.usage);
    cost.host_seconds += index.host_seconds;
  }
  for (size_t a = 0; a < arenas.size(); ++a) {
    arenas[a].settle({});
    charge(layout.cause_of(layout.arenas[a]), tables.sweep_usage(layout.arenas[a].optimizer, arenas[a].level()));
  }
}

/// What a node takes beyond its `usage`, where it runs once for each of the `parts`.
Usage micro_batch_usage(const Graph& graph, NodeId id, const NodeMap<Phase>& phases, const NodeSharding& sharding,
                        const Usage& usage, double parts, const DenseCost& dense) {
  Usage more;
  const Node& node = graph[id];
  const auto crosses = [&](const Use& use) { return use.operand < 0 || !is_in_loop(phases[use.user]); };
  more[Resource::Launches] = (parts - 1) * usage[Resource::Launches];
  if (phases[id] == Phase::Accumulated) {
    more[Resource::MemoryBytes] += 3 * parts * dense.bytes(id, sharding.result);
  } else {
    more[Resource::Collectives] = (parts - 1) * usage[Resource::Collectives];
    if (std::ranges::any_of(dense.uses(id), crosses))
      more[Resource::MemoryBytes] += 3 * dense.bytes(id, sharding.result);
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_in_loop(phases[node.inputs[i]])) continue;
    // The samples are copied once, and a weight is read in each trip.
    const double times = graph[node.inputs[i]].type.has_batch() ? 2 : parts - 1;
    more[Resource::MemoryBytes] += times * dense.bytes(node.inputs[i], sharding.operands[i]);
  }
  return more;
}

void price_dense(const Model& model, const Step& step, const Plan& plan, DenseCost& dense, Ledger& ledger,
                 StepCost& cost) {
  const MicroBatches parts(ceil_div(model.batch, plan.mesh.devices()), plan.savings.micro_batches);
  const NodeMap<Phase> phases = find_phases(model, step, step.nodes, plan.dense, parts);
  NodeMap<bool> is_recomputed(step.graph);
  for (const Recomputation& each : find_recomputations(model, step, step.nodes, plan.dense, plan.savings, phases)) {
    for (const NodeId id : each.nodes) is_recomputed[id] = true;
  }
  NodeMap<NodeSharding> shardings(step.graph);
  for (const NodeId id : step.nodes) shardings[id] = shard_node(step.graph, step.graph[id], plan.dense[id], plan.mesh);
  for (const NodeId id : step.nodes) {
    Usage usage = dense.usage(id, plan.dense[id], shardings[id]);
    std::set<Sharding> wanted;
    for (const Use& use : dense.uses(id)) wanted.insert(dense.wanted(use, shardings[use.user]));
    for (const Sharding& sharding : wanted) usage += dense.reshard(id, shardings[id].result, sharding).usage;
    if (is_in_loop(phases[id]))
      usage += micro_batch_usage(step.graph, id, phases, shardings[id], usage, static_cast<double>(parts.count), dense);
    const double seconds = dense.prices().seconds(usage);
    if (seconds <= 0) continue;
    ledger[cause_of(step, id)] += usage;
    if (is_recomputed[id]) ledger[Cause::gradient_of(step.graph[id].scope)] += usage;
    cost.dense_seconds += is_recomputed[id] ? 2 * seconds : seconds;
  }
}

}  // namespace

StepCost price_step(const Model& model, const Step& step, const Plan& plan, const Layout& layout) {
  const std::optional<FirstLayer> at_owners = layer_at_owners(step, plan.dense);
  StepCost cost;
  Ledger ledger;
  charge_tables(model, plan, layout, TableCost(model, step, plan.cluster, at_owners), ledger, cost);
  DenseCost dense(model, step, plan.mesh, plan.cluster, at_owners);
  price_dense(model, step, plan, dense, ledger, cost);
  for (const auto& [cause, usage] : ledger) {
    for (const ResourceEntry& entry : resources()) {
      if (usage[entry.resource] > 0) cost.work.push_back({entry.resource, usage[entry.resource], cause});
    }
  }
  return cost;
}

StepCost price_tables(const Model& model, const Step& step, const Plan& plan, const Layout& layout) {
  StepCost cost;
  Ledger ledger;
  charge_tables(model, plan, layout, TableCost(model, step, plan.cluster, layer_at_owners(step, plan.dense)), ledger,
                cost);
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
