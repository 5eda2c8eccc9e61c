// What a collective asks of a cluster's links.
#pragma once

#include "parallel/program.h"
#include "parallel/usage.h"

namespace shardwright {

/// A collective among the devices that differ along some axes of a mesh.
///
/// Mesh and slice are both numbered row-major. On a 2x4 slice, the last axis of a mesh {2, 4} is a line of four chips.
/// The first axis of {4, 2} is a square of four, and shares its links with the other square.
class Collective {
 public:
  Collective(Opcode opcode, const Sizes& mesh_axes, const Mesh& mesh, const Cluster& cluster);

  /// Adds `times` runs, whose operands on one device have `bytes` in all.
  void charge(double times, double bytes, Usage& usage) const {
    if (link_share_ == 0) return;
    usage[Resource::Collectives] += times;
    usage[Resource::LinkBytes] += link_share_ * bytes;
  }

 private:
  double link_share_ = 0;  ///< The bytes on the busiest link, for each byte of an operand.
};

}  // namespace shardwright
