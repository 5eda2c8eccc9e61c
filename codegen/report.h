// What is predicted for a plan, as JSON.
#pragma once

#include "codegen/compilation.h"
#include "support/json_fwd.h"

namespace shardwright {

/// To six digits. Predictions are not that precise, and the last digits could differ between maths libraries.
double rounded(double value);

/// The bytes of table elements on each device, without slots or padding.
Sizes table_bytes_by_device(const Compilation& compilation);

/// Those of the program that runs step after step, each with the tensor or the tables that cause it.
Json collectives_json(const Compilation& compilation);
/// What is predicted for a table in host memory.
Json cache_json(const Compilation& compilation, int64_t table);

/// The headline figures.
Json report_json(const Compilation& compilation);

/// plan.json: the decisions, and then all of the report that follows from them without a search.
Json plan_json(const Compilation& compilation);

}  // namespace shardwright
