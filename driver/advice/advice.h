// What limits a plan, and the changes that would gain most. Each change is planned by the search that `compile` runs.
#pragma once

#include <functional>

#include "codegen/compilation.h"
#include "support/json_fwd.h"

namespace shardwright {

/// For which models the changes are planned. Each takes about as long as the plan itself did.
enum class Patience { None, SmallModels, AnyModel };

/// That for plan.json and the page: small models, unless SHARDWRIGHT_ADVICE says otherwise.
Patience usual_patience();

/// `report.advice`, as docs/files.md describes it. It depends neither on the clock nor on the number of threads.
/// `check` is that of an `InterruptScope` around each search, so several threads may call it at once.
Json advise(const Compilation& compilation, Patience patience, const std::function<void()>& check = {});

/// The same for a terminal.
std::string advice_text(const Json& advice);

/// The whole of plan.json, with that advice.
std::string plan_document(const Compilation& compilation, Json advice);

}  // namespace shardwright
