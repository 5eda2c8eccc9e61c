#include "parallel/network.h"

#include <algorithm>

namespace shardwright {
namespace {

/// `count` devices, whose numbers are `stride` apart.
struct Members {
  double count;
  double stride;
};

/// For each byte that the members hold together, or in an all-to-all that one of them holds.
double torus_share(bool all_to_all, Members members, const Cluster& cluster) {
  const Sizes& shape = cluster.shape;
  bool wraps =
      std::all_of(shape.begin(), shape.end(), [&](int64_t size) { return size % cluster.chip.wraparound == 0; });
  double axes = 0;
  double longest = 0;
  double sharers = 1;
  auto step = static_cast<double>(cluster.chip.devices_per_chip);
  for (size_t axis = shape.size(); axis-- > 0;) {
    const double end = step * static_cast<double>(shape[axis]);
    const double low = std::max(step, members.stride);
    const double high = std::min(end, members.stride * members.count);
    if (high > low) {
      ++axes;
      longest = std::max(longest, high / step);
      sharers = std::max(sharers, low / step);
      wraps = wraps && high == end;
    }
    step = end;
  }
  const double others = (members.count - 1) / members.count;
  if (axes == 0) return others;
  return all_to_all ? longest / (wraps ? 8 : 4) : (wraps ? 0.5 : others) * sharers / axes;
}

/// The same for the links between hosts, in bytes of a chip's link that take as long.
double host_share(bool all_to_all, Members members, const Chip& chip) {
  const double per_host = std::max(1.0, static_cast<double>(chip.host_devices) / members.stride);
  if (members.count <= per_host) return 0;
  // In an all-to-all each device sends its own data out of the host. In the others, a host's devices share that work.
  return (1 - per_host / members.count) / (all_to_all ? 1 : per_host) * chip.link_bandwidth / chip.host_bandwidth;
}

}  // namespace

Collective::Collective(Opcode opcode, const Sizes& mesh_axes, const Mesh& mesh, const Cluster& cluster) {
  if (mesh.size(mesh_axes) == 1) return;
  Sizes later = mesh.all_axes();
  later.erase(later.begin(), later.begin() + mesh_axes.back() + 1);
  const Members members{static_cast<double>(mesh.size(mesh_axes)), static_cast<double>(mesh.size(later))};
  const bool all_to_all = opcode == Opcode::AllToAll;
  const double within = cluster.chip.network == Network::Torus ? torus_share(all_to_all, members, cluster)
                                                               : (members.count - 1) / members.count;
  const double whole = opcode == Opcode::AllGather ? members.count : (opcode == Opcode::AllReduce ? 2 : 1);
  link_share_ = whole * std::max(within, host_share(all_to_all, members, cluster.chip));
}

}  // namespace shardwright
