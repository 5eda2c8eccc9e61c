#include "driver/host_report.h"

#include "codegen/report.h"
#include "driver/wording.h"
#include "parallel/plan/host_bytes.h"
#include "support/json.h"

namespace shardwright {
namespace {

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string tabulate_caches(const Compilation& compilation, const Sizes& tables) {
  std::vector<Names> rows = {{"in host memory", "of a host", "rows cached", "share", "hit rate", "misses a step"}};
  for (const int64_t t : tables) {
    const Table& table = compilation.model.tables[t];
    const CacheTraffic& traffic = compilation.partitioned.cost.caches[t];
    if (!table.is_on_host()) continue;
    rows.push_back(
        {shown(table.name), format_bytes(host_bytes(table, compilation.plan().cluster.hosts())),
         format_count(table.cache_rows),
         fmt::format("{:.3g}%", 100 * static_cast<double>(table.cache_rows) / static_cast<double>(table.all_rows())),
         percent(traffic.hit_rate()), format_count(std::llround(traffic.misses))});
  }
  return tabulate_some(std::move(rows), "<>>>>>") +
         "  Hits and misses are predicted for a warm cache, from the inputs' stats. No result depends on them.\n";
}

}  // namespace

std::string describe_hosts(const Partitioned& plan) {
  const Cluster& cluster = plan.plan.cluster;
  const int64_t capacity = cluster.host_memory_bytes();
  return fmt::format("{}{} on {}, predicted for when {}", format_bytes(plan.needed_host_bytes()),
                     capacity > 0 ? " of " + format_bytes(capacity) : "",
                     cluster.hosts() > 1 ? fmt::format("each of {} hosts", cluster.hosts()) : "the host",
                     plan.has_host_tables ? "every row has been touched" : "the keyed tables are full");
}

std::string cache_table(const Compilation& compilation) {
  return tabulate_caches(compilation, first_integers(std::ssize(compilation.model.tables)));
}

double overall_hit_rate(const Model& model, const StepCost& cost) {
  CacheTraffic all;
  for (size_t t = 0; t < model.tables.size(); ++t) {
    if (model.tables[t].is_on_host()) all = {all.ids + cost.caches[t].ids, all.misses + cost.caches[t].misses};
  }
  return all.hit_rate();
}

std::string report_storage(const Compilation& compilation, const Names& why_on_devices, std::optional<int64_t> table,
                           Json& json) {
  const Model& model = compilation.model;
  const Sizes tables = table ? Sizes{*table} : first_integers(std::ssize(model.tables));
  std::vector<Names> kept = {{"on the devices", "why it cannot be in host memory"}};
  bool has_caches = false;
  for (const int64_t t : tables) {
    Json& entry = table ? json : json["tables"][model.tables[t].name];
    const bool is_on_host = model.tables[t].is_on_host();
    entry["storage"] = word_for(storage_kinds(), is_on_host ? StorageKind::Host : StorageKind::Device);
    if (is_on_host) entry["cache"] = cache_json(compilation, t);
    has_caches = has_caches || is_on_host;
    if (why_on_devices[t].empty()) continue;
    entry["not_on_host"] = why_on_devices[t];
    kept.push_back({shown(model.tables[t].name), printable(why_on_devices[t])});
  }
  json["host_memory_bytes"] = std::llround(compilation.partitioned.needed_host_bytes());
  std::string text = has_caches ? "\n" + tabulate_caches(compilation, tables) : "";
  if (has_caches) text += fmt::format("  The plan takes {}.\n", describe_hosts(compilation.partitioned));
  if (kept.size() > 1 && (table || compilation.partitioned.has_host_tables))
    text += "\n" + tabulate_some(std::move(kept), "<<");
  return text;
}

}  // namespace shardwright
