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

GroupMeters::WaveMeters GroupMeters::empty_wave() const {
  // Other exchanges need only know which waves there are.
  Meter meter(pools_ ? std::ssize(asked_.amounts()) : 1);
  meter.settle(sharpness_);
  return {0, meter, meter};
}

void GroupMeters::add(const Share& share, const Placement& placement, int64_t sign) {
  even_.add(share.even, sign);
  asked_.add(placement, share.asked, sign);
  for (const WaveDemand& demand : share.demand->waves) {
    auto wave = waves_.find(demand.wave);
    if (wave == waves_.end()) wave = waves_.emplace(demand.wave, empty_wave()).first;
    if (pools_) {
      wave->second.entries.add(placement, {demand.entries}, sign);
      wave->second.results.add(placement, {demand.results}, sign);
    }
    wave->second.tables += sign;
    if (wave->second.tables == 0) waves_.erase(wave);
  }
}

void GroupMeters::settle(Sharpness sharpness) {
  sharpness_ = sharpness;
  asked_.settle(sharpness);
  for (auto& [number, wave] : waves_) {
    wave.entries.settle(sharpness);
    wave.results.settle(sharpness);
  }
}

GroupLoad GroupMeters::load() const {
  GroupLoad load{even_, asked_.level()};
  load.waves.reserve(waves_.size() + 1);
  for (const auto& [number, wave] : waves_) load.waves.push_back({number, wave.entries.level(), wave.results.level()});
  return load;
}

GroupLoad GroupMeters::load_on(int64_t device) const {
  GroupLoad load{even_, asked_.amounts()[device]};
  const int64_t at = pools_ ? device : 0;
  for (const auto& [number, wave] : waves_)
    load.waves.push_back({number, wave.entries.amounts()[at], wave.results.amounts()[at]});
  return load;
}

GroupLoad GroupMeters::load_with(const Share& share, const Placement& placement) const {
  GroupLoad result = load();
  result.even.add(share.even, 1);
  result.asked = asked_.level_with(placement, share.asked);
  for (const WaveDemand& demand : share.demand->waves) {
    auto at = std::find_if(result.waves.begin(), result.waves.end(),
                           [&](const WaveDemand& other) { return other.wave >= demand.wave; });
    const auto wave = waves_.find(demand.wave);
    if (wave == waves_.end()) at = result.waves.insert(at, {demand.wave});
    if (!pools_) continue;
    const auto read = [&](const WaveMeters& meters) {
      at->entries = meters.entries.level_with(placement, {demand.entries});
      at->results = meters.results.level_with(placement, {demand.results});
    };
    wave == waves_.end() ? read(empty_wave()) : read(wave->second);
  }
  return result;
}

}  // namespace shardwright
