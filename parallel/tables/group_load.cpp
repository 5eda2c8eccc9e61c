#include "parallel/tables/group_load.h"

#include <algorithm>

namespace shardwright {

void EvenLoad::add(const EvenLoad& more, double sign) {
  for (double EvenLoad::* part : {&EvenLoad::pieces, &EvenLoad::ragged, &EvenLoad::results, &EvenLoad::uniques,
                                  &EvenLoad::rows, &EvenLoad::weights, &EvenLoad::most, &EvenLoad::ids,
                                  &EvenLoad::distinct, &EvenLoad::whole_ids, &EvenLoad::scanned}) {
    this->*part += sign * more.*part;
  }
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
