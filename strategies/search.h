// Choosing a plan: a few greedy placements of the tables, each priced as the whole program that it leads to.
#pragma once

#include "parallel/partition.h"

namespace shardwright {

/// The fastest of the plans that fit, or the one that needs least memory if none does.
/// A `NoFit` error says that all of them pass a limit of the programs' addresses. The result does not depend on
/// the number of threads.
Partitioned search(const Model& model, const Step& step, const Cluster& cluster);

}  // namespace shardwright
