// The resources that work takes, and their prices on a cluster.
#pragma once

#include <array>
#include <string_view>

#include "graph/type.h"
#include "parallel/target/cluster.h"

namespace shardwright {

/// `LinkBytes` are those on the busiest link, and `OffloadedRows` those that a chip's own embedding units move.
/// CPU devices that share their memory take `KernelEntries` through our kernels, and `RowBytes` from places at random.
/// `Launches` are the matmuls and the kernels of rounds, on a chip where each takes some time whatever its size.
/// `HostLinkBytes` are rows on their way between a cache and host memory.
enum class Resource {
  Float32Flops,
  TensorFloat32Flops,
  Bfloat16Flops,
  MemoryBytes,
  GatheredRows,
  ScatteredRows,
  SortedKeys,
  LinkBytes,
  Collectives,
  OffloadedRows,
  KernelEntries,
  RowBytes,
  Launches,
  HostLinkBytes
};

inline constexpr size_t kResources = 14;

struct ResourceEntry {
  Resource resource;
  std::string_view name;
  std::string_view heading;        ///< Under which a summary adds it up.
  double (*seconds)(const Chip&);  ///< Of one unit.
};

/// In the order in which reports list them.
const std::array<ResourceEntry, kResources>& resources();
const ResourceEntry& entry_of(Resource resource);
inline std::string_view to_string(Resource resource) { return entry_of(resource).name; }
inline Resource flops_in(Precision precision) {
  if (precision == Precision::Float32) return Resource::Float32Flops;
  return precision == Precision::Bfloat16 ? Resource::Bfloat16Flops : Resource::TensorFloat32Flops;
}
inline bool is_network(Resource resource) {
  return resource == Resource::LinkBytes || resource == Resource::Collectives;
}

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
