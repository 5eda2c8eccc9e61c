#include "engine/programs.h"

#include "driver/compile.h"
#include "driver/no_fit.h"
#include "driver/options.h"
#include "parallel/dense/choices.h"
#include "parallel/passes/ordering.h"
#include "parallel/passes/split.h"
#include "parallel/step/programs.h"
#include "strategies/storage.h"

namespace shardwright::embedding {
namespace {

constexpr int kMostSearches = 3;
constexpr int64_t kLeastSpareRows = 1 << 16;

Compilation emit_engine(Model model, const Cluster& cluster, std::vector<Placement> tables, Provenance provenance) {
  Step step = make_step(model);
  Plan plan = data_parallel_plan(step, cluster);
  plan.tables = std::move(tables);
  Partitioned partitioned = partition(model, step, std::move(plan));
  if (model.loss) {
    const auto halves = [&](bool shares_memory) {
      const LoweringContext context{model, step, partitioned.plan, partitioned.layout, shares_memory};
      auto [lookup, update] = split_at_gradients(lower_lookups_and_update(context, partitioned.cost.traffic));
      return std::vector<Program>{std::move(lookup), std::move(update)};
    };
    const std::vector<Program> shared = cluster.chip.shared_memory ? halves(true) : std::vector<Program>{};
    size_t number = 0;
    for (Program& program : halves(false)) {
      partitioned.programs.push_back(
          {std::move(program), {}, shared.empty() ? nullptr : std::make_shared<const Program>(shared[number++])});
      size_program(partitioned.programs.back(), partitioned.layout, cluster.chip);
    }
  }
  // A caller may run these as they are emitted, and no session prepares them then.
  for (SizedProgram& sized : partitioned.programs) {
    if (cluster.chip.is_cpu()) sized.program = with_ordered_collectives(std::move(sized.program));
  }
  return emit(std::move(model), std::move(step), std::move(partitioned), std::move(provenance));
}

}  // namespace

Compiled plan_engine(const Spec& spec, int64_t batch, const Cluster& cluster, const CompileOptions& options) {
  Model model = spec.model(batch);
  for (Table& table : model.tables) {
    if (!table.keyed || !table.learns()) continue;
    // Longer bags may come, and the tables must stay where they are then.
    const int64_t capacity = table.keyed->capacity;
    table.keyed->spare_rows = std::min(capacity, std::max({table.keyed->spare_rows, capacity / 8, kLeastSpareRows}));
  }
  const Step step = make_step(model);
  Hints hints = hints_with(options, model, step, cluster);
  // The dense layers are the caller's.
  hints.mesh = data_parallel_plan(step, cluster).mesh;
  hints.micro_batches = 1;
  hints.recompute.emplace();

  // The search counts the memory of one whole step. Its halves may need more, which it must then leave free.
  Cluster smaller = cluster;
  for (int searches = 1;; ++searches) {
    std::optional<Compilation> found;
    with_threads(options.threads, [&] { found = compile_model(model, step, smaller, hints, baseline_of(options)); });
    auto engine = std::make_shared<const Compilation>(
        emit_engine(found->model, cluster, found->plan().tables, found->provenance));
    if (engine->partitioned.fits()) return Compiled(std::move(engine));
    if (searches == kMostSearches) {
      fail(ErrorKind::NoFit, "", "no plan fits {}: {}; use a smaller batch, or more devices", cluster.name(),
           describe_shortfall(engine->partitioned));
    }
    const int64_t more = engine->partitioned.peak().total() - found->partitioned.peak().total();
    smaller.memory_override = std::max<int64_t>(std::min(smaller.memory_bytes(), cluster.memory_bytes() - more), 1);
  }
}

Compiled widen_engine(const Spec& spec, const Compiled& former) {
  const Compilation& before = former.internals();
  std::vector<Placement> tables = before.plan().tables;
  for (size_t t = 0; t < tables.size(); ++t) {
    // Left open, it would follow the number of ids, and move the table to another arena.
    tables[t].exchange = before.layout().groups[before.layout().tables[t].group].exchange;
  }
  const auto refuse = [](const std::string& reason) {
    fail(ErrorKind::NoFit, "",
         "the plan has no room for bags this long: {}; raise the features' max_ids to their length, so that the search "
         "plans for "
         "them",
         reason);
  };
  Model model = spec.model(before.model.batch);
  const Sizes ids = most_ids_of_a_batch(model);
  for (size_t t = 0; t < tables.size(); ++t) {
    Table& table = model.tables[t];
    table.keyed = before.model.tables[t].keyed;
    table.cache_rows = before.model.tables[t].cache_rows;
    // An engine has one step in flight.
    if ((table.keyed && table.learns() && ids[t] > table.keyed->spare_rows) ||
        (table.is_on_host() && table.cache_rows < least_cache_rows(table, ids[t])))
      refuse(fmt::format("a batch could bring {} to {}", counted(ids[t], "id"), quote(table.name)));
  }
  auto engine = std::make_shared<const Compilation>(emit_engine(std::move(model), before.plan().cluster, tables, {}));
  if (!engine->partitioned.fits()) refuse(describe_shortfall(engine->partitioned));
  return Compiled(std::move(engine));
}

}  // namespace shardwright::embedding
