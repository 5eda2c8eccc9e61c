// Which tables go to host memory, and how large their caches are.
#pragma once

#include "strategies/search.h"

namespace shardwright {

/// The fewest rows with which any batch fits: those of a step that awaits its update, and of the next batch.
int64_t least_cache_rows(const Table& table, int64_t ids_of_a_batch);

/// For each table, why it cannot be in host memory under these hints, or nothing if it can.
Names why_on_devices(const Model& model, const Hints& hints);

/// Gives a table the cache that a pin or a plan asks for. One that cannot be is an error at `place`.
void set_cache(Model& model, int64_t table, int64_t rows, const std::string& place);

/// Whether more tables could go to the host than are pinned there.
bool can_spill(const Model& model, const Cluster& cluster, const Hints& hints);

/// With the least that the devices must hold. Tables that are pinned to the host are there, and with `spills` all
/// others that gain by it.
Model with_least_caches(Model model, const Cluster& cluster, const Hints& hints, bool spills);

/// As `search`, and it sets the `cache_rows` of the model's tables. With `spills`, those go to the host that cost least
/// time for the memory that they free. The caches get the memory that is left.
Found search_with_storage(Model& model, const Step& step, const Cluster& cluster, const Hints& hints, bool spills,
                          std::optional<Baseline> only = std::nullopt);

}  // namespace shardwright
