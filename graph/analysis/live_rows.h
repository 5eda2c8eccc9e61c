// Which rows of a table stand for items. A vocabulary's row 0 does not, nor do the rows that it has not filled.
#pragma once

#include <map>

#include "graph/source.h"

namespace shardwright {

/// By table, the values that its vocabulary has learned. One that is absent counts as full.
using FilledRows = std::map<int64_t, int64_t>;

/// The one that numbers the table's rows, or null.
const Vocabulary* vocabulary_of(const Model& model, int64_t table);

/// The first live row, and the one after the last.
std::pair<int64_t, int64_t> live_rows(const Model& model, int64_t table, const FilledRows& filled = {});

/// The tables whose live rows some node asks for, each with the fewest rows that those nodes need it to have.
std::map<int64_t, int64_t> tables_of_items(const Model& model);

/// The `TopRows` whose ids a node is, if it is the second result of a `top_k`.
std::optional<NodeId> ranking_behind(const Model& model, NodeId ids);

/// Sets the tables' `is_scanned` and `is_swept`.
void mark_scanned_tables(Model& model);

}  // namespace shardwright
