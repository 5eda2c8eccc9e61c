// Looking up on the host, straight from stored tables. Only the rows that are asked for are read.
#pragma once

#include "checkpoint/store.h"
#include "engine/bags.h"

namespace shardwright::embedding {

/// `store` must have every table that a feature reads, in its shape.
HostArrays look_up_stored(const Spec& spec, const Model& model, const Store& store, const FeatureBags& bags);

}  // namespace shardwright::embedding
