// Lookups of tiny tables, for which a matmul is faster than reading and scattering a row for each id.
#pragma once

#include <optional>

#include "graph/model.h"
#include "parallel/target/cluster.h"

namespace shardwright {

struct FusedLookups;

/// The rows that such a lookup's table is padded to, which are the inner size of the matmul. It is absent for any
/// other.
std::optional<int64_t> rows_of_matmul(const Model& model, const Graph& graph, const Node& lookup,
                                      const FusedLookups& fusion, const Chip& chip, int64_t local_batch);

}  // namespace shardwright
