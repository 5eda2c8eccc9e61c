// The time that a program is predicted to take: a list of work, priced by the chip's coefficients.
//
// The list is read off the program itself, so what is priced is what is emitted. Nothing is taken to overlap.
#pragma once

#include <string>
#include <vector>

#include "parallel/cluster.h"
#include "parallel/program.h"

namespace shardwright {

enum class Resource {
  Float32Flops,
  Bfloat16Flops,
  MemoryBytes,
  GatheredRows,
  ScatteredRows,
  SortedKeys,
  LinkBytes,
  Collectives
};

std::string_view to_string(Resource resource);

/// One device's, in one run of the program. `LinkBytes` are those on the busiest link.
struct Work {
  Resource resource;
  double amount;
  std::string cause;
};

/// One entry for each pair of cause and resource.
std::vector<Work> list_work(const Program& program, const Cluster& cluster);

double price(const Work& work, const Cluster& cluster);

struct CollectiveUse {
  Opcode opcode;
  double bytes;  ///< Of the operand on one device.
  double times;  ///< Expected, in one run of the program.
  std::string cause;
};

std::vector<CollectiveUse> list_collectives(const Program& program);

}  // namespace shardwright
