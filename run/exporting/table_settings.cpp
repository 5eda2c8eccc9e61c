#include "run/exporting/table_settings.h"

#include "checkpoint/whole.h"
#include "driver/compile.h"
#include "graph/analysis/host_ids.h"
#include "run/state/warm_start.h"
#include "strategies/storage.h"
#include "support/json.h"

namespace shardwright {
namespace {

/// Of a table in float32, and of its cache, unless two batches need more.
constexpr int64_t kLargeTableBytes = 64 << 20, kServingCacheBytes = 16 << 20;

/// The tables that an entry of a model file declares.
std::vector<const Table*> tables_of_entry(const std::string& pattern, const Json& entry,
                                          const std::map<std::string, const Table*>& by_name) {
  const Json count = entry.value("count", Json());
  return collect(first_integers(count.is_number() ? count.get<int64_t>() : 1),
                 [&](int64_t i) { return by_name.at(with_index(pattern, i)); });
}

std::map<std::string, const Table*> tables_by_name(const Model& model) {
  std::map<std::string, const Table*> by_name;
  for (const Table& table : model.tables) by_name[table.name] = &table;
  return by_name;
}

}  // namespace

void pin_for_serving(Model& model, const Model& trained, const WeightFile& weights, bool maps_all_large) {
  const std::map<std::string, const Table*> given = tables_by_name(trained);
  const Names hidden = why_hidden_from_host(model);
  const Sizes ids = most_ids_of_a_batch(model);
  for (size_t t = 0; t < model.tables.size(); ++t) {
    Table& table = model.tables[t];
    const std::optional<StorageKind> asked = given.at(table.name)->pin.storage;
    table.pin = {};
    if (!weights.has(table.name) || !hidden[t].empty() || asked == StorageKind::Device) continue;
    const int64_t row_bytes = stored_row_bytes(TablePrecision::Float32, table.width());
    const int64_t cache_rows = std::max(least_cache_rows(table, ids[t]), kServingCacheBytes / row_bytes);
    const bool is_large = table.rows() * row_bytes >= kLargeTableBytes && table.rows() >= 2 * cache_rows;
    if (asked == StorageKind::Host || stays_sparse(weights.store(), table.name) ||
        (is_large && (maps_all_large || weights.store().tensors.at(table.name).is_coded())))
      table.pin = {.storage = StorageKind::Host, .cache_rows = cache_rows};
  }
}

std::string with_table_settings(Model model, const Model& trained, const WeightFile& weights) {
  pin_for_serving(model, trained, weights);
  std::set<std::string> were_bfloat16;
  for (const Table& table : model.tables) {
    if (table.bfloat16) were_bfloat16.insert(table.name);
  }
  widen_coded_tables(model, weights);
  const std::map<std::string, const Table*> by_name = tables_by_name(model);
  const Names hidden = why_hidden_from_host(model);
  const Sizes ids = most_ids_of_a_batch(model);
  const auto fits_bfloat16 = [&](const Table& table) {
    return table.bfloat16 || (weights.has(table.name) && weights.store().tensors.at(table.name).is_bfloat16());
  };
  Json file = Json::parse(model.text);
  for (const auto& [pattern, entry] : file["tables"].items()) {
    // The copies that an entry declares have the same settings, which must suit them all.
    bool goes_to_host = false, is_seen_by_host = true, is_bfloat16 = true;
    int64_t cache_rows = 0;
    for (const Table* table : tables_of_entry(pattern, entry, by_name)) {
      const int64_t t = table - model.tables.data();
      goes_to_host = goes_to_host || table->pin.storage == StorageKind::Host;
      is_seen_by_host = is_seen_by_host && hidden[t].empty();
      is_bfloat16 = is_bfloat16 && fits_bfloat16(*table);
      cache_rows = std::max({cache_rows, table->pin.cache_rows.value_or(0), least_cache_rows(*table, ids[t])});
    }
    if (goes_to_host && is_seen_by_host) entry["sharding"] = {{"storage", "host"}, {"cache_rows", cache_rows}};
    if (is_bfloat16 != were_bfloat16.contains(with_index(pattern, 0)))
      entry["precision"] = is_bfloat16 ? "bfloat16" : "float32";
  }
  return pretty(file);
}

Compilation compile_for_one_device(const Model& model) {
  Cluster cluster = parse_cluster("cpu:1", "");
  cluster.memory_override = int64_t{1} << 46;
  cluster.host_memory_override = int64_t{1} << 56;
  return compile_model(model, make_step(model), cluster, model_hints(model));
}

}  // namespace shardwright
