// Seeded models of a real size, which are planned and never run.
#pragma once

#include <cstdint>
#include <string>

#include "parallel/target/cluster.h"

namespace shardwright {

struct RandomRecommender {
  std::string model;
  Cluster cluster;  ///< It has memory for any plan.
};

/// Up to `most_tables` tables in a few runs of equal shape. Within a run, a table may differ from the others in just
/// its precision, its optimizer, its quantization or its ids. Any six seeds in a row have every optimizer, and both
/// precisions.
RandomRecommender random_recommender(std::uint64_t seed, int most_tables);

}  // namespace shardwright
