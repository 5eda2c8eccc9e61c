// Seeded random models, each with a cluster and random pins.
#pragma once

#include <cstdint>
#include <string>

#include "parallel/target/cluster.h"

namespace shardwright {

struct RandomCase {
  std::string model;
  Cluster cluster;
};

/// Sizes are small and seldom divide. Lanes are few and rounds short, so that small tables meet every case of both.
/// The chip is a CPU that `refuses` those things, and the model has none of what cannot then be compiled.
/// With `sparsecore`, it has some, and more of the tables suit them.
RandomCase random_case(std::uint64_t seed, const Refusals& refuses = {}, bool sparsecore = false);

}  // namespace shardwright
