// What fills each device, and how that changes over a step.

#include <algorithm>
#include <cmath>
#include <span>

#include "codegen/report.h"
#include "driver/judging.h"
#include "driver/report/sections.h"
#include "parallel/analysis/timeline.h"
#include "parallel/plan/state_bytes.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kMostCausesAtPeak = 12;

int64_t whole(double bytes) { return std::llround(std::min(bytes, 0x1p60)); }

/// The parts add up to the program's memory on every device.
Json devices_json(const Compilation& compilation, const MemoryUse& memory, const MemoryTrace::Alive& peak) {
  const int64_t activations = whole(peak.activations);
  const int64_t buffers = whole(peak.exchange_buffers);
  Json devices = Json::array();
  for (int64_t device = 0; device < compilation.devices(); ++device) {
    const StateBytes held = held_bytes(compilation.model, compilation.plan(), compilation.layout(), device);
    // A program that predicts takes no slots, and only the arenas that it reads.
    const int64_t tables = std::min(whole(held.weights), memory.tables);
    const int64_t state = std::min(whole(held.slots), memory.optimizer_state);
    devices.push_back({{"tables", tables},
                       {"optimizer_state", state},
                       {"dense_weights", memory.dense_weights},
                       {"activations", activations},
                       {"exchange_buffers", buffers},
                       {"inputs_and_outputs", memory.inputs_and_outputs},
                       {"padding", memory.tables - tables + memory.optimizer_state - state},
                       {"margin", memory.temporaries - activations - buffers}});
  }
  return devices;
}

Json peak_json(const MemoryTrace& trace) {
  std::vector<std::pair<Cause, double>> causes(trace.at_peak.begin(), trace.at_peak.end());
  std::stable_sort(causes.begin(), causes.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  causes.resize(std::min(causes.size(), kMostCausesAtPeak));
  Json list = Json::array();
  for (const auto& [cause, bytes] : causes) {
    list.push_back({{"cause", cause.text.empty() ? "bookkeeping" : cause.text},
                    {"part", cause.is_tables() ? "exchange_buffers" : "activations"},
                    {"bytes", whole(bytes)}});
  }
  return list;
}

Json timeline_json(const Partitioned& partitioned, const MemoryTrace& trace) {
  const auto total = [](const MemoryTrace::Alive& alive) { return alive.activations + alive.exchange_buffers; };
  const size_t backward = start_of_backward(partitioned.step().prepared());
  Json list = Json::array();
  for (const Span& span : make_timeline(partitioned)) {
    const auto most = std::ranges::max(collect(span.instructions, [&](size_t i) { return trace.alive[i]; }), {}, total);
    list.push_back({{"cause", span.cause.text},
                    {"label", span.cause.label()},
                    {"backward", span.instructions.back() >= backward},
                    {"lane", span.network ? "network" : "compute"},
                    {"start", rounded(span.start)},
                    {"seconds", rounded(span.seconds)},
                    {"activations", whole(most.activations)},
                    {"exchange_buffers", whole(most.exchange_buffers)}});
  }
  return list;
}

}  // namespace

std::optional<std::string> memory_warning(const Partitioned& plan) {
  if (!plan.fits() || !plan.compiler.empty() || !is_in_doubt(plan)) return std::nullopt;
  return "Little memory is left, and the temporaries are an estimate. `check` asks the target's own compiler, and a "
         "lower --memory leaves more room.";
}

void add_memory_and_time(const Compilation& compilation, Json& report) {
  const Partitioned& partitioned = compilation.partitioned;
  const auto trace_of = [&](const SizedProgram& sized) {
    return trace_memory(sized.prepared(), compilation.plan().cluster.chip);
  };
  const SizedProgram& largest = partitioned.largest();
  const MemoryTrace of_step = trace_of(partitioned.step());
  const MemoryTrace of_largest = &largest == &partitioned.step() ? of_step : trace_of(largest);
  const MemoryTrace::Alive peak = of_largest.alive.empty() ? MemoryTrace::Alive{} : of_largest.alive[of_largest.peak];
  report["memory"] = {{"program", largest.program.name},
                      {"hosts", compilation.plan().cluster.hosts()},
                      {"devices", devices_json(compilation, largest.memory, peak)},
                      {"live_at_peak", peak_json(of_step)}};
  report["timeline"] = timeline_json(partitioned, of_step);
}

}  // namespace shardwright
