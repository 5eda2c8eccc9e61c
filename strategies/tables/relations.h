// Keeping tables together or apart, by giving each of them a set of devices before the search.
#pragma once

#include <vector>

#include "strategies/pins.h"

namespace shardwright {

/// A few ways to narrow the candidates, so that all placements within one of them keep the hints' relations.
/// They differ in how many devices the related tables get. Relations that cannot hold are an error that names them.
std::vector<std::vector<Candidates>> satisfy_relations(const Model& model, const Hints& hints,
                                                       const std::vector<Candidates>& candidates,
                                                       const Cluster& cluster);

}  // namespace shardwright
