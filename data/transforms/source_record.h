// What weights remember of how a model made its inputs, so that one which makes them otherwise can be refused.
#pragma once

#include <set>

#include "data/transforms/learned.h"

namespace shardwright {

/// By input: the keys of its `source` that decide what a value becomes, its `columns`, and the `tables` that it reads.
Json record_sources(const Model& model);

/// Refuses a model that would give the rows of the `loaded` tables, or the dense layers, values of another meaning.
///
/// Columns may be renamed, and so may an input, which keeps what was `learned` for it. Also, bags may grow, and a list
/// of values may get longer. A hash of 1000 may not become one of 997, neither for the same input nor for a new input
/// of the same table.
void check_sources(const Field& record, const Model& model, const std::set<std::string>& loaded, Learned& learned,
                   const std::string& place);

}  // namespace shardwright
