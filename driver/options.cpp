#include "driver/options.h"

#include <tbb/task_arena.h>

#include <algorithm>

#include "parallel/tables/exchange_rules.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr int kMostThreads = 1024;

}  // namespace

Model load_with(std::string_view text, const std::string& source, const CompileOptions& options,
                std::optional<Mode> mode) {
  LoadOptions changes{.batch = options.batch, .mode = !mode && options.predict_only ? Mode::Predict : mode};
  std::optional<Document> stats;
  if (options.stats) {
    stats.emplace(*options.stats).root.check_format(kStatsFormat);
    stats->root.allow_keys({"format", "batch", "samples", "inputs"});
    changes.stats = stats->root.required("inputs");
  }
  return load_model(text, source, changes);
}

std::optional<Document> hints_document(const CompileOptions& options) {
  if (options.hints && options.hints_json) bad_input("hints", "they are given as a file and as text; leave one out");
  if (options.hints_json) return Document(*options.hints_json, "hints");
  return options.hints ? std::optional(Document(*options.hints)) : std::nullopt;
}

Hints hints_with(const CompileOptions& options, const Model& model, const Step& step, const Cluster& cluster) {
  const std::optional<Document> file = hints_document(options);
  return file ? read_hints(file->root, model, step, cluster) : model_hints(model);
}

std::optional<Baseline> baseline_of(const CompileOptions& options) {
  if (!options.strategy) return std::nullopt;
  Json flag = {{"strategy", *options.strategy}};
  return Field(flag, "--strategy").required("strategy").choice(baselines());
}

std::set<Exchange> requested_by(const CompileOptions& options) {
  return options.sparsecore ? std::set{Exchange::SparseCore} : std::set<Exchange>{};
}

Cluster choose_cluster(const CompileOptions& options, Cluster usual) {
  std::set<Exchange> requested = usual.requested;
  requested.merge(requested_by(options));
  Cluster cluster = options.cluster ? parse_cluster(*options.cluster, "--cluster") : std::move(usual);
  cluster.requested = std::move(requested);
  if (options.memory) cluster.memory_override = parse_bytes(*options.memory, "--memory");
  if (options.host_memory) cluster.host_memory_override = parse_bytes(*options.host_memory, "--host-memory", 0);
  return cluster;
}

void require_requested(const CompileOptions& options, const Cluster& cluster) {
  if (options.sparsecore) traits_of(Exchange::SparseCore).trial->require(cluster, "--sparsecore");
}

void with_threads(int threads, const std::function<void()>& work) {
  if (threads < 0 || threads > kMostThreads)
    bad_input("--threads", "it is {}; choose from 1 to {}, or 0 for every core", threads, kMostThreads);
  const int cores = tbb::this_task_arena::max_concurrency();
  tbb::task_arena(threads == 0 ? cores : std::min(threads, cores)).execute(work);
}

}  // namespace shardwright
