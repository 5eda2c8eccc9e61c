#include "codegen/report.h"

#include <cmath>

#include "codegen/decisions.h"
#include "parallel/analysis/profile_regions.h"
#include "parallel/plan/host_bytes.h"
#include "support/json.h"

namespace shardwright {
namespace {

Json memory_json(const MemoryUse& memory) {
  return {{"tables", memory.tables},
          {"optimizer_state", memory.optimizer_state},
          {"dense_weights", memory.dense_weights},
          {"inputs_and_outputs", memory.inputs_and_outputs},
          {"temporaries", memory.temporaries}};
}

Json predicted_json(const Compilation& compilation) {
  const StepCost& cost = compilation.partitioned.cost;
  const std::optional<LowerBound>& bound = compilation.provenance.bound;
  return {{"step_seconds", rounded(cost.seconds())},
          {"lower_bound_seconds", bound ? Json(rounded(bound->seconds)) : Json()},
          {"hidden_seconds", rounded(cost.hidden_seconds)},
          {"host_seconds", rounded(cost.host_seconds)},
          {"table_seconds", rounded(cost.table_seconds)},
          {"table_lower_bound_seconds", bound ? Json(rounded(bound->table_seconds)) : Json()},
          {"memory_bytes", compilation.partitioned.peak().total()},
          {"capacity_bytes", compilation.plan().cluster.memory_bytes()},
          {"host_memory_bytes", std::llround(compilation.partitioned.needed_host_bytes())},
          {"host_capacity_bytes", compilation.plan().cluster.host_memory_bytes()}};
}

Json measured_json(const Compilation& compilation, const Measurement& measured) {
  Json parts = Json::array();
  for (const auto& [name, predicted] : list_regions(compilation.model, compilation.partitioned)) {
    if (!measured.parts.contains(name)) continue;
    parts.push_back(
        {{"name", name}, {"seconds", rounded(measured.parts.at(name))}, {"predicted_seconds", rounded(predicted)}});
  }
  return {{"ran_on", measured.ran_on}, {"step_seconds", rounded(measured.step_seconds)}, {"parts", parts}};
}

/// For each byte of its operand. An all-reduce counts as a reduce-scatter and an all-gather.
double sent_share(Opcode opcode, int64_t members) {
  const auto others = static_cast<double>(members - 1);
  if (opcode == Opcode::AllGather) return others;
  return (opcode == Opcode::AllReduce ? 2 : 1) * others / static_cast<double>(members);
}

}  // namespace

double rounded(double value) { return std::stod(fmt::format("{:.6g}", value)); }

Sizes table_bytes_by_device(const Compilation& compilation) {
  return collect(first_integers(compilation.devices()), [&](int64_t device) -> int64_t {
    return std::llround(held_bytes(compilation.model, compilation.plan(), compilation.layout(), device).weights);
  });
}

Json cache_json(const Compilation& compilation, int64_t t) {
  const Table& table = compilation.model.tables[t];
  const CacheTraffic& traffic = compilation.partitioned.cost.caches[t];
  return {{"cache_rows", table.cache_rows},
          {"hit_rate", rounded(traffic.hit_rate())},
          {"misses", rounded(traffic.misses)},
          {"host_memory_bytes", std::llround(host_bytes(table, compilation.plan().cluster.hosts()))}};
}

Json collectives_json(const Compilation& compilation) {
  Json list = Json::array();
  for (const CollectiveUse& use : list_collectives(compilation.partitioned.step().program)) {
    const double share = sent_share(use.opcode, compilation.plan().mesh.size(use.mesh_axes));
    list.push_back({{"op", stablehlo_name(use.opcode)},
                    {"axes", compilation.plan().mesh.names(use.mesh_axes)},
                    {"bytes", std::llround(use.bytes)},
                    {"predicted_times", std::llround(use.times)},
                    {"sent_bytes", std::llround(share * use.bytes * std::round(use.times))},
                    {"cause", use.cause.text}});
  }
  return list;
}

Json report_json(const Compilation& compilation) {
  const Partitioned& partitioned = compilation.partitioned;
  Json report = {{"fits", partitioned.fits()},
                 {"compiler", partitioned.compiler.empty() ? Json() : Json(partitioned.compiler)},
                 {"origin", compilation.provenance.origin},
                 {"predicted", predicted_json(compilation)},
                 {"baselines", Json::object()},
                 {"devices", Json::array()}};
  for (int64_t t = 0; t < std::ssize(compilation.model.tables); ++t) {
    if (const Table& table = compilation.model.tables[t]; table.is_on_host())
      report["predicted"]["cache"][table.name] = cache_json(compilation, t);
  }
  note_trial(partitioned.layout.trial(), report);
  if (const auto& measured = compilation.provenance.measured)
    report["measured"] = measured_json(compilation, *measured);
  for (const auto& [name, seconds] : compilation.provenance.baselines)
    report["baselines"][name] = {{"step_seconds", seconds ? Json(rounded(*seconds)) : Json()}};
  for (const int64_t bytes : table_bytes_by_device(compilation)) {
    report["devices"].push_back(
        {{"device", report["devices"].size()}, {"memory_bytes", partitioned.peak().total()}, {"table_bytes", bytes}});
  }
  for (const SizedProgram& sized : partitioned.programs) {
    Json& entry = report["programs"][sized.program.name];
    entry = {{"memory_bytes", sized.memory.total()}, {"memory", memory_json(sized.memory)}};
    if (sized.compiled_bytes) entry["compiler_bytes"] = *sized.compiled_bytes;
  }
  return report;
}

Json plan_json(const Compilation& compilation) {
  Json file = decisions_json(compilation);
  Json& report = file["report"] = report_json(compilation);
  if (!compilation.provenance.hints.empty()) report["hints"] = Json::parse(compilation.provenance.hints);
  const Prices prices(compilation.plan().cluster);
  Json& work = report["work"] = Json::array();
  for (const Work& item : compilation.partitioned.cost.work) {
    work.push_back({{"cause", item.cause.text},
                    {"resource", to_string(item.resource)},
                    {"amount", rounded(item.amount)},
                    {"seconds", rounded(prices.seconds(item.resource, item.amount))}});
  }
  report["collectives"] = collectives_json(compilation);
  return file;
}

}  // namespace shardwright
