// What needs no devices of the caller's: plans, reports, and runs from file to file.

#include "python/module/bridge.h"
#include "shardwright/checkpoint.h"
#include "shardwright/draft.h"
#include "shardwright/import.h"
#include "shardwright/viewer.h"

namespace shardwright::python {
namespace {

using namespace nb::literals;

/// As `nb::dict(a=1)` would be.
nb::object record(auto&&... members) {
  return nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(std::forward<decltype(members)>(members)...);
}

std::pair<std::string, std::string> pair_of(Report report) { return {std::move(report.text), std::move(report.json)}; }

nb::object data_record(const DataReport& report) {
  std::map<std::string, std::map<std::string, std::int64_t>> counts;
  for (const DataCount& count : report.counts) counts[count.kind][count.where] = count.count;
  return record("rows"_a = report.rows, "counts"_a = counts, "text"_a = report.text);
}

void read_data(const nb::dict& given, auto& options) {
  SHARDWRIGHT_READ(given, options, data, on_message);
  SHARDWRIGHT_READ(given, options.text, format, separator, decimal, skip_rows);
}

TrainOptions train_options(const nb::dict& given) {
  TrainOptions options{.runtime = runtime_of(given["runtime"])};
  read_data(given, options);
  SHARDWRIGHT_READ(given, options, shuffle, shuffle_buffer, eval, eval_every, recall_at, metrics, steps, epochs, rates,
                   save, save_every, keep, resume, backend, allow_out_of_range, on_eval, profile, deltas);
  SHARDWRIGHT_READ(given, options, holdout, early_stop, patience, group_by, catalog);
  if (!given["init"].is_none()) options.init = weight_options(nb::cast<nb::dict>(given["init"]));
  std::function<void(std::int64_t, double)> on_step;
  read(given, "on_step", on_step);
  if (on_step) options.on_step = [on_step](const Progress& progress) { on_step(progress.step, progress.loss); };
  return options;
}

nb::object run_training(const Compiled& compiled, const nb::dict& given) {
  TrainOptions options = train_options(given);
  // Once there is something to lose, Ctrl-C waits for the step and the save.
  const auto check = [deliver = nb::cast<std::function<void()>>(given["deliver_ctrl_c"])] {
    check_signals();
    deliver();
  };
  bool has_begun = false;
  std::exception_ptr interruption;
  options.should_stop = [&] {
    has_begun = true;
    try {
      check();
    } catch (const nb::python_error&) {
      interruption = std::current_exception();
    }
    return interruption != nullptr;
  };
  const TrainResult result = long_call([&] { return train(compiled, options); },
                                       [&] {
                                         if (!has_begun) check();
                                       });
  if (interruption) std::rethrow_exception(interruption);
  nb::object best = nb::none();
  if (result.best)
    best = record("step"_a = result.best->step,
                  "metrics"_a = std::map(result.best->metrics.begin(), result.best->metrics.end()));
  const nb::dict tables = counts_record(result.tables);
  return record("cache"_a = tables["cache"], "keys"_a = tables["keys"], "losses"_a = result.losses,
                "samples"_a = result.samples, "step"_a = result.step, "out_of_range"_a = result.out_of_range,
                "step_seconds"_a = result.step_seconds,
                "metrics"_a = std::map(result.metrics.begin(), result.metrics.end()),
                "data"_a = data_record(result.data), "eval_data"_a = data_record(result.eval_data),
                "saved"_a = result.saved, "stopped"_a = result.stopped, "ran_on"_a = result.ran_on,
                "profiled"_a = result.profiled, "best"_a = best, "stopped_early"_a = result.stopped_early);
}

nb::object run_prediction(const Compiled& compiled, const nb::dict& given) {
  PredictOptions options{.init = weight_options(nb::cast<nb::dict>(given["init"]))};
  read_data(given, options);
  SHARDWRIGHT_READ(given, options, output, keep, outputs, backend, allow_out_of_range, catalog, top, item);
  const PredictResult result = long_call([&] { return predict(compiled, options); });
  return record("outputs"_a = result.outputs, "samples"_a = result.samples, "out_of_range"_a = result.out_of_range,
                "data"_a = data_record(result.data), "ran_on"_a = result.ran_on,
                "batch_seconds"_a = result.batch_seconds);
}

nb::object run_verifier(const Compiled& compiled, std::int64_t steps, const std::string& backend,
                        const MessageHandler& tell) {
  const VerifyResult result = long_call([&] { return verify(compiled, {steps, backend, tell}); });
  return record("ok"_a = result.ok, "max_error"_a = result.max_error, "tolerance"_a = result.tolerance,
                "worst"_a = result.worst, "rows_cut_to"_a = result.rows_cut_to, "batch_cut_to"_a = result.batch_cut_to,
                "ran_on"_a = result.ran_on);
}

nb::object run_check(const Compiled& compiled, const std::string& backend, const MessageHandler& tell) {
  const CheckResult result = long_call([&] { return check(compiled, {backend, tell}); });
  nb::dict programs;
  for (const ProgramCheck& program : result.programs) {
    programs[program.name.c_str()] =
        record("predicted_bytes"_a = program.predicted_bytes, "compiler_bytes"_a = program.compiler_bytes,
               "failure"_a = program.failure, "arena_copies"_a = program.arena_copies,
               "serial_scatters"_a = program.serial_scatters, "refused_ops"_a = program.refused_ops);
  }
  return record("ok"_a = result.ok, "compiler"_a = result.compiler, "programs"_a = programs,
                "linted"_a = result.linted);
}

std::pair<std::string, std::string> run_init(const nb::dict& given, const MessageHandler& tell) {
  DraftOptions options;
  SHARDWRIGHT_READ(given, options, data, label, task, columns, ignore, trust, batch, max_bytes, output, force);
  SHARDWRIGHT_READ(given, options.text, format, separator, decimal, skip_rows);
  const DraftedModel drafted = long_call([&] { return draft_model(options); });
  for (const std::string& warning : drafted.warnings) tell(Remark::warning(warning));
  return {drafted.text, drafted.json};
}

std::pair<std::string, std::string> run_stats(const Path& model, const nb::dict& given) {
  StatsOptions options;
  read_data(given, options);
  SHARDWRIGHT_READ(given, options, batch, output);
  const StatsResult result = long_call([&] { return measure_ids(model, options); });
  for (const std::string& warning : result.warnings) options.on_message(warning);
  return {result.text, result.json};
}

}  // namespace

nb::dict counts_record(const TableCounts& counts) {
  std::map<std::string, std::map<std::string, std::int64_t>> cache, keys;
  for (const auto& [table, own] : counts.cache) cache[table] = {{"hits", own.hits}, {"misses", own.misses}};
  for (const auto& [table, own] : counts.keys)
    keys[table] = {{"live", own.live}, {"admitted", own.admitted}, {"expired", own.expired}, {"evicted", own.evicted}};
  return nb::cast<nb::dict>(record("cache"_a = cache, "keys"_a = keys));
}

nb::dict columns_record(const std::map<std::string, ColumnInfo>& columns) {
  nb::dict all;
  for (const auto& [name, own] : columns)
    all[nb::cast(name)] = nb::make_tuple(own.offsets, own.lengths, own.include_last_offset);
  return all;
}

CompileOptions compile_options(const nb::dict& given) {
  CompileOptions options;
  SHARDWRIGHT_READ(given, options, cluster, batch, memory, predict_only, threads, hints, hints_json, strategy, plan,
                   stats, sparsecore, host_memory);
  if (!given.contains("trust_estimate") || !nb::cast<bool>(given["trust_estimate"])) options.judge = ask_compiler;
  return options;
}

WeightOptions weight_options(const nb::dict& given) {
  WeightOptions options;
  SHARDWRIGHT_READ(given, options, file, weights_only, torch_layout, ignore_unknown, arrays, allow_other_ids,
                   table_precision);
  return options;
}

void bind_compiling(nb::module_& module) {
  using Text = const std::string&;
  const auto released = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Compiled>(module, "Compiled")
      .def("summary", &Compiled::summary, released)
      .def("report", &Compiled::report, released)
      .def("warnings", &Compiled::warnings, released)
      .def("plan", &Compiled::plan, released)
      .def("model", &Compiled::model)
      .def("parameters",
           [](const Compiled& self) {
             nb::dict all;
             for (const auto& [name, own] : self.parameters())
               all[nb::cast(name)] = nb::make_tuple(own.shape, own.torch_axes, own.slots, own.is_table);
             return all;
           })
      .def("columns", [](const Compiled& self) { return columns_record(self.columns()); })
      .def("write", &Compiled::write, released)
      .def("program",
           [](const Compiled& self, Text name) {
             EmittedProgram program = self.program(name);
             return std::pair(std::move(program.stablehlo), std::move(program.signature));
           })
      .def("explain",
           [](const Compiled& self, Text name) { return long_call([&] { return pair_of(explain(self, name)); }); })
      .def("diff", [](const Compiled& self, const Compiled& after) { return pair_of(diff(self, after)); }, released);

  module.def("compile_text", [](Text model, const nb::dict& given) {
    return long_call([&, options = compile_options(given)] { return compile(model, options); });
  });
  module.def("compile_file", [](const Path& model, const nb::dict& given) {
    return long_call([&, options = compile_options(given)] { return compile_file(model, options); });
  });
  module.def("open_compiled", [](const Path& folder, const MessageHandler& tell) {
    return long_call([&] { return open_compiled(folder, tell); });
  });
  module.def("fit", [](const Path& model, const std::vector<std::string>& chips, int slices, const nb::dict& given,
                       const MessageHandler& tell) {
    return long_call(
        [&, options = compile_options(given)] { return pair_of(fit(model, {chips, options, tell, slices})); });
  });
  module.def("page", plan_page, "plan"_a, "after"_a.none(), released);
  module.def("fit_page", [](Text report) { return fit_page(report); });
  module.def("runs_page", [](const std::vector<Path>& files) { return long_call([&] { return runs_page(files); }); });
  module.def(
      "import_json",
      [](Text text, Text source, std::optional<std::int64_t> batch, const std::optional<std::string>& model) {
        const Imported imported = long_call([&] { return import_json(text, source, {batch, model}); });
        return std::pair(imported.json, imported.not_carried_over);
      },
      "text"_a, "source"_a, "batch"_a.none(), "model"_a.none());
  module.def("model_text", [](Text json, Text source) { return long_call([&] { return model_text(json, source); }); });
  module.def("write_file", [](const Path& file, Text text) { write_file(file, text); }, released);

  module.def("init", run_init);
  module.def("train", run_training);
  module.def("predict", run_prediction);
  module.def("verify", run_verifier);
  module.def("check", run_check);
  module.def("stats", run_stats);
  module.def("calibrate", [](const nb::dict& given) {
    CalibrateOptions options;
    SHARDWRIGHT_READ(given, options, cluster, backend, output, on_message);
    return long_call([&] { return pair_of(calibrate(options)); });
  });
  module.def("export", [](const Path& model, const nb::dict& given) {
    ExportOptions options{.init = weight_options(nb::cast<nb::dict>(given["init"]))};
    SHARDWRIGHT_READ(given, options, output, outputs, batch, on_message, onnx, eval);
    SHARDWRIGHT_READ(given, options.text, format, separator, decimal, skip_rows);
    const ExportResult result = long_call([&] { return export_model(model, options); });
    const auto by_name = [](const Metrics& metrics) { return std::map(metrics.begin(), metrics.end()); };
    return record("outputs"_a = result.outputs, "parameters"_a = result.parameters,
                  "table_bytes"_a = result.table_bytes, "float32_table_bytes"_a = result.float32_table_bytes,
                  "metrics_before"_a = by_name(result.metrics_before),
                  "metrics_after"_a = by_name(result.metrics_after));
  });
  module.def("inspect_checkpoint",
             [](const Path& name) { return long_call([&] { return pair_of(inspect_checkpoint(name)); }); });
}

}  // namespace shardwright::python
