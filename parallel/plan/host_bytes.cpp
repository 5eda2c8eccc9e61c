#include "parallel/plan/host_bytes.h"

namespace shardwright {

double host_bytes(const Table& table, int64_t hosts) {
  const auto rows = static_cast<double>(table.all_rows());
  double bytes = static_cast<double>(table.cache_rows) * kIndexBytesOfACachedRow;
  if (table.is_on_host())
    bytes += rows * (row_bytes(table) + (table.keyed ? 0 : kIndexBytesOfARow)) / static_cast<double>(hosts);
  if (table.keyed) bytes += rows * kIndexBytesOfAKey * (table.keyed->min_count > 1 ? 1 + Keyed::kWaitingFactor : 1);
  return bytes;
}

double host_bytes(const Model& model, const Cluster& cluster) {
  double bytes = 0;
  for (const Table& table : model.tables) bytes += host_bytes(table, cluster.hosts());
  return bytes;
}

}  // namespace shardwright
