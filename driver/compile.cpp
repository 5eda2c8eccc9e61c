#include "driver/compile.h"

#include <tbb/task_arena.h>

#include "codegen/documents.h"
#include "driver/no_fit.h"
#include "graph/load.h"
#include "shardwright/compiler.h"
#include "strategies/dense.h"
#include "strategies/search.h"
#include "support/files.h"

namespace shardwright {
namespace {

constexpr int kMostThreads = 1024;

Compiled compile_text(std::string_view text, const std::string& source, const CompileOptions& options) {
  Cluster cluster = parse_cluster(options.cluster, "--cluster");
  if (options.memory) cluster.memory_override = parse_bytes(*options.memory, "--memory");
  if (options.threads < 0 || options.threads > kMostThreads) {
    bad_input("--threads", "it is {}; choose from 1 to {}, or 0 for every core", options.threads, kMostThreads);
  }
  Model model =
      load_model(text, source,
                 {.batch = options.batch, .mode = options.predict_only ? std::optional(Mode::Predict) : std::nullopt});
  const int cores = tbb::this_task_arena::max_concurrency();
  tbb::task_arena threads(options.threads == 0 ? cores : std::min(options.threads, cores));
  return Compiled(
      threads.execute([&] { return std::make_shared<const Compilation>(compile_model(std::move(model), cluster)); }));
}

}  // namespace

Compilation compile_model(Model model, const Cluster& cluster) {
  Step step = make_step(model);
  std::optional<Partitioned> best;
  try {
    best = search(model, step, cluster);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NoFit) throw;
    refuse_as_too_large(model, cluster, error.message());
  }
  if (!best->fits()) refuse_as_too_large(model, cluster, describe_shortfall(*best));
  return emit(std::move(model), std::move(step), std::move(*best));
}

Compilation compile_placed(Model model, const Cluster& cluster, std::vector<Placement> placements) {
  Step step = make_step(model);
  Plan plan = data_parallel_plan(step.graph, cluster);
  plan.tables = std::move(placements);
  Partitioned partitioned = partition(model, step, std::move(plan));
  return emit(std::move(model), std::move(step), std::move(partitioned));
}

Compiled compile(std::string_view model_json, const CompileOptions& options) {
  return compile_text(model_json, "model", options);
}

Compiled compile_file(const Path& model, const CompileOptions& options) {
  return compile_text(read_text(model), model.string(), options);
}

std::string Compiled::report() const { return report_document(internals()); }

}  // namespace shardwright
