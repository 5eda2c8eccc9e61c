// Writing a compiled folder together with other files.
#pragma once

#include "shardwright/compiler.h"
#include "support/files.h"

namespace shardwright {

/// Refuses a folder that is not a compiled one, and has files that one would overwrite.
void check_compiled_target(const Path& folder);

/// `staged` is for `folder`. The changes that might help the plan are not planned.
void stage_compiled(const Compiled& compiled, const Path& folder, StagedFolder& staged);

/// The text of plan.json for the plan that `folder` holds, without searching for its advice again.
std::string plan_with_stored_advice(const Compilation& compilation, const Path& folder);

}  // namespace shardwright
