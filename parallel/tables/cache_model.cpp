#include "parallel/tables/cache_model.h"

#include <cmath>

#include "parallel/plan/host_bytes.h"

namespace shardwright {
namespace {

/// The share of the time for which a row is in the cache, if `uses` batches want it in one round of the hand.
double residence(double uses) {
  static_assert(kMostCountedUses == 3);
  constexpr double kSurelyKept = 8;
  if (uses > kSurelyKept) return 1;
  // With E(c) the rounds that a row still has when its count is c, and p(n) the chance of n uses in a round:
  // E(c) = 1 + Σ p(n) E(min(c + n, 3) - 1), where E(-1) is 0. These are its differences, from E(2) - E(1) down.
  const double none = std::exp(-uses), one = uses * none, two = uses * one / 2;
  const double upper = 1 / none, middle = (1 + (1 - none - one) * upper) / none;
  const double rounds = (1 + (1 - none - one) * middle + (1 - none - one - two) * upper) / none;
  return uses * rounds / (uses * rounds + 1);
}

}  // namespace

CacheTraffic predict_cache(const Model& model, const Table& table, const TableDemand& demand, int64_t cache_rows) {
  CacheTraffic traffic{demand.expected * static_cast<double>(model.batch)};
  if (traffic.ids <= 0 || cache_rows >= table.rows()) return traffic;
  std::vector<IdBand> bands = id_bands(table.rows(), demand.zipf);
  for (IdBand& band : bands) band.share = -std::expm1(traffic.ids * std::log1p(-band.share));  // Of the batches.
  const auto sum_over = [&](auto term) {
    double total = 0;
    for (const IdBand& band : bands) total += band.ids * term(band.share);
    return total;
  };
  // The logarithm of the hand's period, in steps.
  double low = -10, high = 50;
  for (int i = 0; i < 24; ++i) {
    const double middle = (low + high) / 2, period = std::exp(middle);
    const double held = sum_over([&](double wanted) { return residence(wanted * period); });
    (held < static_cast<double>(cache_rows) ? low : high) = middle;
  }
  traffic.misses = sum_over([&](double wanted) { return wanted * (1 - residence(wanted * std::exp(low))); });
  return traffic;
}

IndexCost price_index(const Model& model, const Table& table, const CacheTraffic& traffic, const Cluster& cluster) {
  // One core's time for an id, for a miss, and for each byte of that.
  constexpr double kIdSeconds = 6e-9, kMissSeconds = 100e-9, kByteSeconds = 0.1e-9;
  const Chip& chip = cluster.chip;
  const auto devices = static_cast<double>(cluster.devices());
  const double lookups = traffic.ids * ((table.keyed ? 1 : 0) + (table.is_on_host() ? 1 : 0));
  const bool writes_back = model.loss && table.learns();
  const double bytes = traffic.misses * row_bytes(table) * (writes_back ? 2 : 1);
  const double index_seconds = lookups * kIdSeconds + traffic.misses * kMissSeconds;

  IndexCost cost;
  cost.usage[Resource::HostLinkBytes] = bytes / devices;
  if (chip.shared_memory) {
    cost.usage[Resource::KernelEntries] = index_seconds / chip.kernel_entry_seconds / devices;
    return cost;
  }
  const double pieces = traffic.misses / devices * static_cast<double>(1 + slots_of(table.optimizer).size());
  cost.usage[Resource::ScatteredRows] = pieces;
  cost.usage[Resource::GatheredRows] = writes_back ? pieces : 0;
  cost.host_seconds = index_seconds + bytes * kByteSeconds / static_cast<double>(cluster.hosts());
  return cost;
}

}  // namespace shardwright
