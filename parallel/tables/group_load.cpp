#include "parallel/tables/group_load.h"

#include <algorithm>

namespace shardwright {

void EvenLoad::add(const EvenLoad& more, double sign) {
  for (double EvenLoad::* part : {&EvenLoad::pieces, &EvenLoad::ragged, &EvenLoad::results, &EvenLoad::slots,
                                  &EvenLoad::rows, &EvenLoad::most, &EvenLoad::ids, &EvenLoad::distinct}) {
    this->*part += sign * more.*part;
  }
}

Share share_of(const Table& table, const TableDemand& demand, const Placement& placement, Exchange exchange,
               int64_t local_batch, int64_t devices, bool worst_case) {
  const auto samples = static_cast<double>(local_batch);
  const auto rows = static_cast<double>(table.rows());
  const auto row_parts = static_cast<double>(placement.row_parts);
  const auto column_parts = static_cast<double>(placement.column_parts);
  const double entries = samples * demand.entries;
  if (exchange == Exchange::SparseCore) {
    const auto cores = static_cast<double>(placement.sparsecores);
    const double ids = samples * demand.expected;
    return {&demand,
            {.pieces = entries,
             .results = samples * demand.results,
             .ids = ids,
             .distinct = cores * expected_distinct(ids / cores, table.rows(), demand.zipf)}};
  }
  Share share{&demand,
              {.pieces = entries * column_parts,
               .ragged = samples * demand.ragged * column_parts,
               .results = samples * demand.results * column_parts,
               .slots = std::min(entries, rows) * column_parts,
               .rows = placement.replicated ? rows : 0,
               .most = std::min(entries, static_cast<double>(ceil_div(table.rows(), placement.row_parts)))},
              {demand.distinct / row_parts}};
  if (exchange == Exchange::Pool) {
    const double expected = samples * static_cast<double>(devices) * demand.expected;
    share.even.most = entries * static_cast<double>(devices);
    share.asked = {expected * (1 - demand.hottest) / row_parts, expected * demand.hottest};
  }
  if (worst_case) share.asked = {share.even.most};
  return share;
}

GroupLoads::FusedLoads GroupLoads::no_loads() const {
  // Other exchanges need only know which fusions there are.
  DeviceLoads loads(pools_ ? std::ssize(asked_.amounts()) : 1);
  loads.settle(norm_);
  return {0, loads, loads};
}

void GroupLoads::add(const Share& share, const Placement& placement, int64_t sign) {
  even_.add(share.even, sign);
  asked_.add(placement, share.asked, sign);
  for (const FusedDemand& demand : share.demand->fusions) {
    auto fusion = fusions_.find(demand.number);
    if (fusion == fusions_.end()) fusion = fusions_.emplace(demand.number, no_loads()).first;
    if (pools_) {
      fusion->second.entries.add(placement, {demand.entries}, sign);
      fusion->second.results.add(placement, {demand.results}, sign);
    }
    fusion->second.tables += sign;
    if (fusion->second.tables == 0) fusions_.erase(fusion);
  }
}

void GroupLoads::settle(NormOrder norm) {
  norm_ = norm;
  asked_.settle(norm);
  for (auto& [number, fusion] : fusions_) {
    fusion.entries.settle(norm);
    fusion.results.settle(norm);
  }
}

GroupLoad GroupLoads::load() const {
  GroupLoad load{even_, asked_.level()};
  load.fusions.reserve(fusions_.size() + 1);
  for (const auto& [number, fusion] : fusions_)
    load.fusions.push_back({number, fusion.entries.level(), fusion.results.level()});
  return load;
}

GroupLoad GroupLoads::load_on(int64_t device) const {
  GroupLoad load{even_, asked_.amounts()[device]};
  const int64_t at = pools_ ? device : 0;
  for (const auto& [number, fusion] : fusions_)
    load.fusions.push_back({number, fusion.entries.amounts()[at], fusion.results.amounts()[at]});
  return load;
}

GroupLoad GroupLoads::load_with(const Share& share, const Placement& placement) const {
  GroupLoad result = load();
  result.even.add(share.even, 1);
  result.asked = asked_.level_with(placement, share.asked);
  for (const FusedDemand& demand : share.demand->fusions) {
    auto at = std::find_if(result.fusions.begin(), result.fusions.end(),
                           [&](const FusedDemand& other) { return other.number >= demand.number; });
    const auto fusion = fusions_.find(demand.number);
    if (fusion == fusions_.end()) at = result.fusions.insert(at, {demand.number});
    if (!pools_) continue;
    const auto read = [&](const FusedLoads& loads) {
      at->entries = loads.entries.level_with(placement, {demand.entries});
      at->results = loads.results.level_with(placement, {demand.results});
    };
    fusion == fusions_.end() ? read(no_loads()) : read(fusion->second);
  }
  return result;
}

}  // namespace shardwright
