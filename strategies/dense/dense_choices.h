// The strategies that the search may give each tie.
#pragma once

#include <optional>
#include <vector>

#include "parallel/plan/first_layer.h"
#include "strategies/hints.h"

namespace shardwright {

/// For each tie, its leader's: every map of mesh axes to factors that divides, and keeps the hints.
/// Hints that leave none are a `BadInput` error.
std::vector<std::vector<Strategy>> list_strategies(const Model& model, const Step& step, const Mesh& mesh,
                                                   const std::vector<TensorHint>& hints,
                                                   const std::optional<FirstLayer>& at_owners);

/// All the ways to split a tensor of that type evenly, with no sum pending.
std::vector<Sharding> list_shardings(const TensorType& type, const Mesh& mesh);

}  // namespace shardwright
