// A plan's decisions as JSON, in the words of plan.json and of hints.
#pragma once

#include "codegen/compilation.h"
#include "support/json_fwd.h"

namespace shardwright {

Json mesh_json(const Mesh& mesh);

/// For each dimension: null, a mesh axis, or a list of them.
Json sharding_json(const Sharding& sharding, const Mesh& mesh);

/// A complete pin.
Json placement_json(const Table& table, const Placement& placement, int64_t device_count);

/// The parameters, and the nodes that are moved as soon as they are made.
Json tensors_json(const Compilation& compilation);

/// The ops that are not data-parallel, and the updates that are not split like their parameters.
Json ops_json(const Compilation& compilation);

/// All of plan.json but its report.
Json decisions_json(const Compilation& compilation);

/// Adds the caveat of an exchange on trial, unless that is null.
void note_trial(const Trial* trial, Json& object);

}  // namespace shardwright
