// What a model file says of its keyed tables.
#pragma once

#include "graph/model.h"

namespace shardwright {

/// From a table's `keyed`, if it has that in the place of `rows`.
std::optional<Keyed> read_keyed(const Field& table);

/// Once the graph is complete: refuses what a keyed table cannot do, and gives each its spare rows.
void finish_keyed_tables(Model& model);

/// The names that a keyed table takes in weight files, beside those of its `state_tensors`.
Names companions_of(const Table& table);

}  // namespace shardwright
