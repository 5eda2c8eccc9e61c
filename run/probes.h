// Small programs, each of which mostly uses one resource of the cost model.
#pragma once

#include <vector>

#include "parallel/ir/program.h"
#include "parallel/target/cluster.h"
#include "parallel/target/usage.h"

namespace shardwright {

/// Its one argument is the number of times that it repeats its work, and its one result depends on all of that.
struct Probe {
  Resource resource;
  Program program;
  Usage usage;  ///< Of one repeat, as the cost model would count it.
};

/// Each uses only its own resource and those of earlier ones. They are sized by the chip's present figures.
std::vector<Probe> make_probes(const Cluster& cluster);

/// For a chip whose loops have no run-time count.
Program with_fixed_repeats(const Probe& probe, int64_t repeats);

}  // namespace shardwright
