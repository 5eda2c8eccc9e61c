// The sections of plan.json's report that the viewer shows. docs/files.md describes them.
#pragma once

#include "codegen/compilation.h"
#include "support/json_fwd.h"

namespace shardwright {

/// The whole of plan.json.
std::string plan_document(const Compilation& compilation);

/// For a plan that nearly fills its devices, unless a compiler has found room for it.
std::optional<std::string> memory_warning(const Partitioned& plan);

/// The nodes of the model file that are really computed again. A plan lists all that may be.
Names recomputed_nodes(const Compilation& compilation);

/// `memory` and `timeline`.
void add_memory_and_time(const Compilation& compilation, Json& report);

/// `owners` and `links`, and what `collectives` carry.
void add_traffic(const Compilation& compilation, Json& report);

/// `graph`.
void add_graph(const Compilation& compilation, Json& report);

/// `groups`, `tables` and `parameters`, with their runners-up, and the `warnings` about the model and those choices.
void add_choices(const Compilation& compilation, Json& report);

}  // namespace shardwright
