// Seeded random models, each with a cluster and random pins.
#pragma once

#include <cstdint>
#include <string>

#include "parallel/cluster.h"

namespace shardwright {

struct RandomCase {
  std::string model;
  Cluster cluster;
};

/// Sizes are small and seldom divide. Lanes are few and rounds short, so that small tables meet every case of both.
RandomCase random_case(std::uint64_t seed);

}  // namespace shardwright
