// Planning a compiled model again, with the changes that its page asks for.
#pragma once

#include "codegen/compilation.h"

namespace shardwright {

/// `changes` is a JSON object with any of `cluster`, `memory`, `batch` and `hints`, each as the text that a user typed.
/// It returns the text of the new plan.json. A cluster is of a built-in chip or the original's, so no file is read.
std::string plan_again(const Compilation& original, std::string_view changes);

}  // namespace shardwright
