// The storage that shows indexed tables as weight files have them: by id, or in the order of their keys.
#pragma once

#include "runtime/indexed/indexed_tables.h"
#include "runtime/storage/storage.h"

namespace shardwright {

/// Rows in host memory count as this process's first device's. All else is as in `arenas`.
std::unique_ptr<Storage> open_indexed(const Model& model, IndexedTables& tables, Range devices,
                                      std::unique_ptr<Storage> arenas);

/// Those of the committed steps, by ascending key.
std::vector<NumberedKey> sorted_keys(const KeyIndex& index);

}  // namespace shardwright
