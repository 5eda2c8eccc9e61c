// Planning a compiled model again, with the changes that its page asks for.
#pragma once

#include "codegen/compilation.h"
#include "driver/advice/advice.h"
#include "shardwright/compiler.h"

namespace shardwright {

/// `changes` is a JSON object with any of `cluster`, `memory`, `batch`, `hints` and `model`, each as the text that a
/// user typed. The last is a merge patch (RFC 7386) for the model's file. A cluster is of a built-in chip or the
/// original's, so no file is read. It returns the text of the new plan.json, without the advised changes, which take
/// longer than the plan.
std::string plan_again(const Compilation& original, std::string_view changes, const MemoryJudge& judge);

/// The `report.advice` of that plan, or of the original if there are no changes. Whatever `check` throws ends it.
std::string advise_again(const Compilation& original, std::string_view changes, const MemoryJudge& judge,
                         Patience patience, const std::function<void()>& check);

/// The file of the model that `plan_again` plans.
std::string changed_model(const Compilation& original, std::string_view changes);

}  // namespace shardwright
