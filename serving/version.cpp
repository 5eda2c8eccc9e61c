#include "serving/version.h"

#include "checkpoint/whole.h"
#include "run/common.h"
#include "run/state/state_access.h"
#include "run/state/warm_start.h"
#include "support/free_memory.h"
#include "support/interrupt.h"

namespace shardwright::serving {
namespace {

BatchSizes plan_export(const OpenExport& opened, const Cluster& cluster) {
  output_columns(opened.model);
  Names sparse;
  for (const Table& table : opened.model.tables) {
    if (opened.weights->has(table.name) && stays_sparse(opened.weights->store(), table.name))
      sparse.push_back(table.name);
  }
  return plan_batch_sizes(opened.model, cluster, sparse);
}

/// The system would rather kill the process, with the version that it serves, than refuse the memory.
void check_free_memory(const Compilation& compilation, const std::string& place) {
  const double need =
      static_cast<double>(compilation.partitioned.peak().total()) * static_cast<double>(compilation.devices());
  if (const auto free = static_cast<double>(free_memory()); need > free) {
    fail(ErrorKind::NoFit, place,
         "it needs {}, and {} are free; make room, or keep the large tables in the file with a smaller --memory",
         format_bytes(need), format_bytes(free));
  }
}

}  // namespace

Version::Version(int64_t number, const OpenExport& opened, const ServerOptions& options, const Cluster& cluster,
                 std::shared_ptr<Runtime> devices, BatchHandler on_batch)
    : number(number),
      step(opened.weights->store().step()),
      weights_place(opened.weights->place()),
      learned(learned_of(*opened.weights, opened.model)),
      sizes(plan_export(opened, cluster)),
      responses(model(), learned, number),
      scorer(sizes, std::move(devices), std::move(on_batch)),
      columns(model(), learned, scorer.shape(), options.allow_out_of_range, options.max_rows),
      batcher(sizes.sizes(), sizes.why_apart.empty(), std::bind_front(&Scorer::run, &scorer)) {
  DeviceSession& session = scorer.session();
  if (session.runtime().traits().is_on_host) check_free_memory(sizes.largest(), weights_place);
  opened.weights->check_finite();
  allow_interrupt();
  session.allow_out_of_range = options.allow_out_of_range;
  session.filled_rows = learned.filled_rows(model());
  load_weights(session, *opened.weights);
  opened.weights->store().check_unchanged();
  allow_interrupt();
  scorer.prepare();
}

std::string Version::describe() {
  const std::string batches = list_words(collect(sizes.sizes(), format_count), "or");
  return fmt::format("version {}, with the weights of step {} from {}, on {}, in batches of {}{}", number, step,
                     weights_place, scorer.session().description(), batches,
                     sizes.why_apart.empty() ? "" : ". Each request is scored alone, since " + sizes.why_apart);
}

}  // namespace shardwright::serving
