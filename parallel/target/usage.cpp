#include "parallel/target/usage.h"

#include <algorithm>
#include <numeric>

namespace shardwright {
namespace {

/// Published timings of collectives reach about this much of the links' bandwidth.
constexpr double kEfficiency = 0.8;

}  // namespace

const std::array<ResourceEntry, kResources>& resources() {
  using enum Resource;
  constexpr std::string_view kByRow = "gathers, scatters and sorts";
  static constexpr std::array<ResourceEntry, kResources> kEntries = {{
      {Float32Flops, "float32_flops", "matmuls", [](const Chip& chip) { return 1 / chip.float32_flops; }},
      {TensorFloat32Flops, "tensorfloat32_flops", "matmuls",
       [](const Chip& chip) { return 1 / chip.tensorfloat32_flops; }},
      {Bfloat16Flops, "bfloat16_flops", "matmuls", [](const Chip& chip) { return 1 / chip.bfloat16_flops; }},
      {MemoryBytes, "memory_bytes", "memory traffic", [](const Chip& chip) { return 1 / chip.memory_bandwidth; }},
      {GatheredRows, "gathered_rows", kByRow, [](const Chip& chip) { return chip.gather_row_seconds; }},
      {ScatteredRows, "scattered_rows", kByRow, [](const Chip& chip) { return chip.scatter_row_seconds; }},
      {SortedKeys, "sorted_keys", kByRow, [](const Chip& chip) { return chip.sort_key_seconds; }},
      {LinkBytes, "link_bytes", "network", [](const Chip& chip) { return 1 / (kEfficiency * chip.link_bandwidth); }},
      {Collectives, "collectives", "network", [](const Chip& chip) { return chip.collective_seconds; }},
      {OffloadedRows, "sparsecore_rows", "SparseCore", [](const Chip& chip) { return chip.sparsecore_row_seconds; }},
      {KernelEntries, "kernel_entries", "table kernels", [](const Chip& chip) { return chip.kernel_entry_seconds; }},
      {RowBytes, "row_bytes", "table kernels",
       [](const Chip& chip) { return chip.shared_memory ? 1 / chip.row_bandwidth : 0; }},
      {Launches, "launches", "launches", [](const Chip& chip) { return chip.launch_seconds; }},
      {HostLinkBytes, "host_link_bytes", "rows to and from the host",
       [](const Chip& chip) { return 1 / chip.host_link_bandwidth; }},
  }};
  return kEntries;
}

const ResourceEntry& entry_of(Resource resource) {
  return *std::ranges::find(resources(), resource, &ResourceEntry::resource);
}

Usage& Usage::operator+=(const Usage& more) {
  for (size_t i = 0; i < kResources; ++i) amounts[i] += more.amounts[i];
  return *this;
}

Prices::Prices(const Cluster& cluster) {
  const auto sharers = static_cast<double>(cluster.chip.shared_host ? cluster.devices() : 1);
  for (const ResourceEntry& entry : resources()) unit_[entry.resource] = entry.seconds(cluster.chip) * sharers;
}

double Prices::seconds(const Usage& usage) const {
  return std::inner_product(unit_.amounts.begin(), unit_.amounts.end(), usage.amounts.begin(), 0.0);
}

}  // namespace shardwright
