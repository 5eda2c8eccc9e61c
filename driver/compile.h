// The passes, in order.
#pragma once

#include "codegen/compilation.h"
#include "shardwright/compiler.h"
#include "strategies/search.h"

namespace shardwright {

/// Searches for a plan within the hints, or takes the baseline `only`, and emits it. If the `judge` finds it too large,
/// the search is repeated with less memory. Tables that are not pinned there go to the host only if nothing else fits.
Compilation compile_model(const Model& model, const Step& step, const Cluster& cluster, const Hints& hints,
                          std::optional<Baseline> only = std::nullopt, const MemoryJudge& judge = {});

/// Emits a model under a plan, whether or not it fits.
Compilation compile_planned(Model model, Step step, Plan plan);

/// The same for a variant of a compiled model, with those tables and the original's caches and dense part.
Compilation compile_like(const Compilation& original, Model variant, std::vector<Placement> tables);

/// Those that its plan was chosen under. A plan that was given is under none, not even the model's pins.
Hints hints_of(const Compilation& compilation);

std::map<std::string, ColumnInfo> columns_of_sources(const Model& model);

}  // namespace shardwright
