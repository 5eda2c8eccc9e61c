#include "parallel/target/usage.h"

#include <numeric>

namespace shardwright {
namespace {

/// Published timings of collectives reach about this much of the links' bandwidth.
constexpr double kLinkEfficiency = 0.8;

}  // namespace

std::string_view to_string(Resource resource) {
  constexpr std::array kNames = {"float32_flops", "bfloat16_flops", "memory_bytes", "gathered_rows",  "scattered_rows",
                                 "sorted_keys",   "link_bytes",     "collectives",  "sparsecore_rows"};
  return kNames.at(static_cast<size_t>(resource));
}

Usage& Usage::operator+=(const Usage& more) {
  for (size_t i = 0; i < kResources; ++i) amounts[i] += more.amounts[i];
  return *this;
}

Prices::Prices(const Cluster& cluster) {
  const Chip& chip = cluster.chip;
  unit_[Resource::Float32Flops] = 1 / chip.float32_flops;
  unit_[Resource::Bfloat16Flops] = 1 / chip.bfloat16_flops;
  unit_[Resource::MemoryBytes] = 1 / chip.memory_bandwidth;
  unit_[Resource::GatheredRows] = chip.gather_row_seconds;
  unit_[Resource::ScatteredRows] = chip.scatter_row_seconds;
  unit_[Resource::SortedKeys] = chip.sort_key_seconds;
  unit_[Resource::LinkBytes] = 1 / (kLinkEfficiency * chip.link_bandwidth);
  unit_[Resource::Collectives] = chip.collective_seconds;
  unit_[Resource::SparseCoreRows] = chip.sparsecore_row_seconds;
  for (double& seconds : unit_.amounts) seconds *= static_cast<double>(chip.shared_host ? cluster.devices() : 1);
}

double Prices::seconds(const Usage& usage) const {
  return std::inner_product(unit_.amounts.begin(), unit_.amounts.end(), usage.amounts.begin(), 0.0);
}

}  // namespace shardwright
