#include "driver/compile.h"

#include <variant>
#include "codegen/manifest.h"
#include "codegen/report.h"
#include "driver/judging.h"
#include "driver/no_fit.h"
#include "driver/options.h"
#include "graph/loading/load.h"
#include "graph/loading/warnings.h"
#include "graph/source.h"
#include "parallel/dense/choices.h"
#include "strategies/storage.h"
#include "strategies/stored_plan.h"
#include "support/json.h"

namespace shardwright {
namespace {

/// At a plan that the target's compiler finds room for.
constexpr int kMostAttempts = 4;

Compilation compile_by_search(std::string_view text, const std::string& source, const CompileOptions& options) {
  const Cluster cluster = choose_cluster(options, parse_cluster("v5e:2x4", ""));
  require_requested(options, cluster);
  const std::optional<Baseline> only = baseline_of(options);
  const Model model = load_with(text, source, options);
  refuse_doubts(model, source);
  const Step step = make_step(model);
  const Hints hints = hints_with(options, model, step, cluster);
  return compile_model(model, step, cluster, hints, only, options.judge);
}

Compilation compile_by_plan(std::string_view text, const std::string& source, const CompileOptions& options) {
  if (options.hints || options.hints_json || options.strategy)
    bad_input("--plan", "a plan leaves nothing to choose; leave out either it or {}",
              options.strategy ? "--strategy" : "--hints");
  const Document file(*options.plan, kLargestStoredBytes);
  Model model = load_with(text, source, options, read_plan_mode(file.root));
  refuse_doubts(model, source);
  Step step = make_step(model);
  const Cluster cluster = choose_cluster(options, read_plan_cluster(file.root));
  require_requested(options, cluster);
  read_caches(file.root, model);
  Plan plan = read_plan(file.root, model, step, cluster);
  Compilation compilation = compile_planned(std::move(model), std::move(step), std::move(plan));
  if (options.predict_only && compilation.model.loss) {
    compilation = compile_like(compilation, load_model(compilation.model.text, source, {.mode = Mode::Predict}),
                               compilation.plan().tables);
  }
  compilation = judged(std::move(compilation), options.judge);
  if (!compilation.partitioned.fits()) {
    fail(ErrorKind::NoFit, file.root.place(),
         "it does not fit {}: {}\n  spread the tables more evenly, or search without --plan", cluster.name(),
         describe_shortfall(compilation.partitioned));
  }
  if (!compilation.partitioned.has_host_tables)
    compilation.provenance.bound = lower_bound(compilation.model, compilation.step, cluster);
  return compilation;
}

Compiled compile_text(std::string_view text, const std::string& source, const CompileOptions& options) {
  std::shared_ptr<const Compilation> compilation;
  with_threads(options.threads, [&] {
    compilation = std::make_shared<const Compilation>(options.plan ? compile_by_plan(text, source, options)
                                                                   : compile_by_search(text, source, options));
  });
  return Compiled(std::move(compilation));
}

/// Why no plan was found.
struct Shortfall {
  std::string reason;
  Cluster aim;  ///< Its memory shrinks for as long as the compiler finds the plans too large.
};

std::variant<Compilation, Shortfall> search_and_judge(Model model, const Step& step, const Cluster& cluster,
                                                      const Hints& hints, bool spills, std::optional<Baseline> only,
                                                      const MemoryJudge& judge) {
  Shortfall shortfall{"", cluster};
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    std::optional<Found> found;
    try {
      found = search_with_storage(model, step, shortfall.aim, hints, spills, only);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NoFit) throw;
      if (attempt == 0) shortfall.reason = error.message();
      break;
    }
    Partitioned& best = found->best;
    const bool is_smallest = !best.fits();
    best.plan.cluster = cluster;
    if (!judge || !best.fits_hosts() || (attempt == 0 && !is_in_doubt(best))) {
      if (!best.fits()) return Shortfall{describe_shortfall(best), cluster};
      return emit(std::move(model), step, std::move(best), std::move(found->provenance));
    }
    if (attempt > 0 && !best.has_host_tables) found->provenance.bound = lower_bound(model, step, cluster);
    Compilation compilation =
        judged(emit(model, step, std::move(best), std::move(found->provenance)), judge, attempt > 0);
    const Partitioned& plan = compilation.partitioned;
    // The baselines were held to a prediction that has proved too cautious, and this plan may well be one of them.
    if (plan.fits() && is_smallest && plan.plan.dense == split_batch(step, plan.plan.mesh))
      compilation.provenance.baselines.clear();
    if (plan.fits()) return compilation;
    shortfall.reason = describe_shortfall(plan);
    if (is_smallest) break;
    shortfall.aim.memory_override = smaller_aim(plan, attempt);
  }
  return shortfall;
}

}  // namespace

Compilation compile_model(const Model& model, const Step& step, const Cluster& cluster, const Hints& hints,
                          std::optional<Baseline> only, const MemoryJudge& judge) {
  const auto attempt = [&](bool spills) { return search_and_judge(model, step, cluster, hints, spills, only, judge); };
  std::optional<std::variant<Compilation, Shortfall>> on_devices;
  if (!outgrows_devices(model, cluster, hints)) on_devices = attempt(false);
  if (on_devices && on_devices->index() == 0) return std::get<Compilation>(std::move(*on_devices));
  std::string with_host;
  if (!only && can_spill(model, cluster, hints)) {
    auto spilled = attempt(true);
    if (spilled.index() == 0) return std::get<Compilation>(std::move(spilled));
    with_host = std::get<Shortfall>(spilled).reason;
  }
  const auto [reason, aim] = std::get<Shortfall>(on_devices ? std::move(*on_devices) : attempt(false));
  refuse_as_too_large(model, aim, hints, only, {reason, with_host}, cluster.memory_bytes());
}

Compilation compile_planned(Model model, Step step, Plan plan) {
  Partitioned partitioned = partition(model, step, std::move(plan));
  return emit(std::move(model), std::move(step), std::move(partitioned));
}

Compilation compile_like(const Compilation& original, Model variant, std::vector<Placement> tables) {
  for (size_t t = 0; t < variant.tables.size(); ++t) {
    const Table& former = original.model.tables[t];
    Table& table = variant.tables[t];
    if (!table.is_on_host()) table.cache_rows = former.cache_rows;
    if (table.keyed && !variant.loss) table.keyed->spare_rows = former.keyed->spare_rows;
  }
  Step step = make_step(variant);
  Plan plan{original.plan().cluster, original.plan().mesh, std::move(tables)};
  plan.savings = original.plan().savings;
  plan.dense = carry_over(
      original.step,
      variant.loss ? original.plan().dense : prediction_strategies(original.model, original.step, original.plan()),
      variant, step, plan);
  return compile_planned(std::move(variant), std::move(step), std::move(plan));
}

Hints hints_of(const Compilation& compilation) {
  if (compilation.provenance.origin == Provenance::kGiven)
    return {.tables = std::vector<TableHint>(compilation.model.tables.size())};
  return reread_hints(compilation.provenance.hints, compilation.model, compilation.step, compilation.plan().cluster);
}

Compiled compile(std::string_view model_json, const CompileOptions& options) {
  return compile_text(model_json, "model", options);
}

Compiled compile_file(const Path& model, const CompileOptions& options) {
  return compile_text(read_text(model), model.string(), options);
}

EmittedProgram Compiled::program(const std::string& name) const {
  const Compilation& compilation = internals();
  if (!compilation.stablehlo.contains(name)) {
    const Names known = collect(compilation.stablehlo, [](const auto& program) { return program.first; });
    bad_input("", "there is no program {}; {}", quote(name), suggest(name, known));
  }
  return {compilation.stablehlo.at(name),
          signature_document(compilation, compilation.partitioned.program(name).program)};
}

std::vector<std::string> Compiled::warnings() const { return find_warnings(internals().model); }

std::string Compiled::model() const { return internals().model.text; }

std::map<std::string, ParameterInfo> Compiled::parameters() const {
  const Model& model = internals().model;
  std::map<std::string, ParameterInfo> all;
  const auto add = [&](const Parameter& own, bool is_table) {
    all[own.name] = {own.shape, own.torch_axes.empty() ? first_integers(std::ssize(own.shape)) : own.torch_axes,
                     collect(slots_of(own.optimizer), [](const Slot& slot) { return slot.letter; }), is_table};
  };
  for (const Table& table : model.tables) add(table, true);
  for (const Parameter& parameter : model.dense) add(parameter, false);
  return all;
}

std::map<std::string, ColumnInfo> Compiled::columns() const { return columns_of_sources(internals().model); }

std::map<std::string, ColumnInfo> columns_of_sources(const Model& model) {
  const Sources& sources = *model.sources;
  std::map<std::string, ColumnInfo> all;
  const auto add = [&](const Names& names) {
    for (const std::string& name : names) all.try_emplace(name);
  };
  for (const Source& source : sources.inputs) {
    add(source.columns);
    add(source.weight_columns);
    for (const Source& part : source.crossed) add(part.columns);
  }
  all.erase("");
  for (const auto& [name, bounds] : sources.bounds) {
    ColumnInfo& own = all[name];
    (bounds.form == BagBounds::Form::Lengths ? own.lengths : own.offsets) = bounds.column;
    own.include_last_offset = bounds.form == BagBounds::Form::OffsetsAndEnd;
  }
  return all;
}

std::string Compiled::report() const { return one_line(report_json(internals())); }

}  // namespace shardwright
