// Which tables SparseCore can serve with the results of any other plan.
#pragma once

#include "graph/model.h"

namespace shardwright {

/// The input that a node is, if the host has its values as they are: it may be reshaped, or widened to int64.
std::optional<int64_t> host_input(const Model& model, NodeId id);

/// For each table, why it cannot, or nothing.
std::vector<std::string_view> sparsecore_obstacles(const Model& model);

}  // namespace shardwright
