#include "run/kernel_probes.h"

#include <fmt/format.h>

#include "driver/compile.h"
#include "graph/loading/load.h"
#include "parallel/dense/choices.h"
#include "run/common.h"
#include "runtime/random_data.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

Compilation compile_probe(const Cluster& cluster, int64_t rows, int64_t width) {
  const std::string text = fmt::format(
      R"({{"format": 1, "batch": 2048,
           "inputs": {{"ids": {{"dtype": "int32", "shape": ["batch", 64]}},
                      "label": {{"dtype": "float32", "shape": ["batch", 1]}}}},
           "tables": {{"rows": {{"rows": {}, "dim": {}}}}},
           "nodes": [{{"name": "bag", "op": "embedding_bag", "table": "rows", "inputs": ["ids"], "combiner": "sum"}},
                     {{"name": "logit", "op": "linear", "inputs": ["bag"], "units": 1}},
                     {{"name": "loss", "op": "bce_with_logits", "inputs": ["logit", "label"]}}],
           "loss": "loss", "optimizer": {{"type": "adagrad", "learning_rate": 0.01}}}})",
      rows, width);
  Model model = load_model(text, "a probe");
  Step step = make_step(model);
  Plan plan = data_parallel_plan(step, cluster);
  plan.tables = {{.row_parts = cluster.devices()}};
  return compile_planned(std::move(model), std::move(step), std::move(plan));
}

}  // namespace

Usage KernelProbe::usage() const {
  Usage total;
  for (const Work& work : compilation.partitioned.cost.work) total[work.resource] += work.amount;
  return total;
}

double KernelProbe::measure(const std::shared_ptr<Runtime>& runtime) const {
  constexpr int64_t kSteps = 21;
  const Model& model = compilation.model;
  DeviceSession session(compilation, runtime);
  session.allow_out_of_range = true;
  session.initialize();
  Batch batch(model, session.program("train"));
  std::vector<double> seconds;
  for (int64_t step = 0; step < kSteps; ++step) {
    allow_interrupt();
    fill_randomly(model, step * model.batch, model.batch, RandomIds::AsDeclared, batch);
    // With the upload, which takes the same cores.
    const Clock::time_point start = Clock::now();
    session.start(session.upload_batch(session.program("train"), &batch)).wait();
    seconds.push_back(seconds_since(start));
  }
  return median(std::move(seconds));
}

std::vector<KernelProbe> make_kernel_probes(const Cluster& cluster) {
  std::vector<KernelProbe> probes;
  probes.push_back({Resource::KernelEntries, compile_probe(cluster, 1 << 12, 16)});
  probes.push_back({Resource::RowBytes, compile_probe(cluster, 1 << 19, 64)});
  return probes;
}

}  // namespace shardwright
