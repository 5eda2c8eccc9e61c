// The resources that work takes, and their prices on a cluster. Nothing is taken to overlap.
#pragma once

#include <array>
#include <string_view>

#include "parallel/target/cluster.h"

namespace shardwright {

/// `LinkBytes` are those on the busiest link.
enum class Resource {
  Float32Flops,
  Bfloat16Flops,
  MemoryBytes,
  GatheredRows,
  ScatteredRows,
  SortedKeys,
  LinkBytes,
  Collectives,
  SparseCoreRows
};

inline constexpr size_t kResources = static_cast<size_t>(Resource::SparseCoreRows) + 1;

std::string_view to_string(Resource resource);

/// An amount of each resource, on one device.
struct Usage {
  std::array<double, kResources> amounts{};

  double& operator[](Resource resource) { return amounts[static_cast<size_t>(resource)]; }
  double operator[](Resource resource) const { return amounts[static_cast<size_t>(resource)]; }
  Usage& operator+=(const Usage& more);
};

class Prices {
 public:
  explicit Prices(const Cluster& cluster);

  double seconds(Resource resource, double amount) const { return unit_[resource] * amount; }
  double seconds(const Usage& usage) const;

 private:
  Usage unit_;
};

}  // namespace shardwright
