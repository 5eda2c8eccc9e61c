// From the text of a model to its programs, in one call.
#pragma once

#include "driver/compile.h"
#include "graph/loading/load.h"
#include "parallel/dense/choices.h"

namespace shardwright {

inline Compilation searched(const std::string& text, const Cluster& cluster) {
  const Model model = load_model(text, "m");
  return compile_model(model, make_step(model), cluster, model_hints(model));
}

/// CPU devices that go through their exchanges, as those of several processes do.
inline Cluster exchanging_cpus(int64_t devices) {
  Cluster cluster = parse_cluster("cpu:" + std::to_string(devices), "");
  cluster.chip.shared_memory = false;
  return cluster;
}

inline Placement on_sparsecores(int64_t cores, int64_t devices) {
  return {.row_parts = cores * devices, .exchange = Exchange::SparseCore, .cores = cores};
}

/// With data-parallel dense layers.
inline Compilation placed(const std::string& text, const Cluster& cluster, std::vector<Placement> tables) {
  const Model model = load_model(text, "m");
  const Step step = make_step(model);
  Plan plan = data_parallel_plan(step, cluster);
  plan.tables = std::move(tables);
  return compile_planned(model, step, std::move(plan));
}

}  // namespace shardwright
