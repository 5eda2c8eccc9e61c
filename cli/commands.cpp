#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "cli/progress.h"
#include "cli/signals.h"
#include "shardwright/viewer.h"

namespace shardwright::cli {
namespace {

std::string out_of_range_note(std::int64_t count) {
  return count == 0 ? "" : fmt::format("{} out of range counted as padding.\n", plural(count, "id"));
}

void refuse_folder(const std::filesystem::path& source) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(source, ignored)) return;
  throw Error(ErrorKind::BadInput, source.string(),
              "it is a folder; give a model file, such as " + (source / "model.json").string());
}

Compiled with_warnings(Compiled compiled) {
  for (const std::string& warning : compiled.warnings()) remark("warning: " + warning);
  return compiled;
}

Outcome from_report(const Report& report) { return {report.text, Json::parse(report.json)}; }

Outcome run_compile(const Compiled& compiled, const std::optional<std::filesystem::path>& folder) {
  Outcome outcome{compiled.summary(), Json::parse(compiled.report())};
  if (folder) compiled.write(*folder);
  outcome.text += folder ? fmt::format("\nWrote {}.\n", folder->string())
                         : "\nNothing was written; -o DIR keeps the plan and its programs.\n";
  outcome.members["output"] = folder ? Json(folder->string()) : Json();
  return outcome;
}

Outcome run_verify(const Compiled& compiled, VerifyOptions options) {
  options.on_message = remark;
  const VerifyResult result = verify(compiled, options);
  const auto or_null = [](std::optional<std::int64_t> value) { return value ? Json(*value) : Json(); };
  // JSON has no infinity.
  Outcome outcome{.members = {{"max_error", std::min(result.max_error, DBL_MAX)},
                              {"tolerance", result.tolerance},
                              {"steps", result.steps},
                              {"rows_cut_to", or_null(result.rows_cut_to)},
                              {"batch_cut_to", or_null(result.batch_cut_to)},
                              {"ran_on", result.ran_on}}};
  const std::string figures =
      fmt::format("the largest error is {:.2g}, and the tolerance {:.2g}", result.max_error, result.tolerance);
  if (result.ok) {
    outcome.text = fmt::format(
        "Verified on {}{}: the initial values, the predictions and {} match the reference evaluator;\n{}.\n",
        result.ran_on, result.rows_cut_to || result.batch_cut_to ? ", cut down" : "",
        plural(result.steps, "training step"), figures);
  } else {
    outcome.failure = fmt::format("the programs differ from the reference evaluator on {}: {}, at {}", result.ran_on,
                                  figures, result.worst);
  }
  return outcome;
}

Json json_of(const DataReport& report) {
  Json json = {{"rows", report.rows}, {"counts", Json::object()}};
  for (const DataCount& count : report.counts) json["counts"][count.kind][count.where] = count.count;
  return json;
}

std::string text_of(const DataReport& report, std::string_view what) {
  return report.counts.empty() ? "" : fmt::format("Among {} of {}:\n{}", plural(report.rows, "row"), what, report.text);
}

/// A compiled folder keeps it.
void add_profile(const Compiled& profiled, const std::filesystem::path& source, Outcome& outcome) {
  const Json report = Json::parse(profiled.report());
  const Json& measured = outcome.members["measured"] = report["measured"];
  const auto row = [](double seconds, double predicted, const std::string& name) {
    return fmt::format("  {:>9.2f} ms{:>9.2f} ms  {}\n", seconds * 1e3, predicted * 1e3, name);
  };
  outcome.text += fmt::format("\n  {:>12}{:>12}  part, run alone\n", "measured", "predicted");
  for (const Json& part : measured["parts"]) {
    const std::string name = part["name"].dump(-1, ' ', false, Json::error_handler_t::replace);
    outcome.text += row(part["seconds"], part["predicted_seconds"], name.substr(1, name.size() - 2));
  }
  outcome.text += row(measured["step_seconds"], report["predicted"]["step_seconds"], "a whole step");
  if (std::error_code ignored; !std::filesystem::is_directory(source, ignored)) return;
  try {
    store_profile(profiled, source);
    outcome.text += fmt::format("\n{} now shows both.\n", (source / "plan.html").string());
  } catch (const Error& error) {
    remark(fmt::format("warning: the profile was not kept: {}", error.what()));
  }
}

void add_table_counts(const TableCounts& counts, Outcome& outcome) {
  constexpr size_t kMostLines = 10;
  std::vector<std::string> lines;
  outcome.members["cache"] = outcome.members["keys"] = Json::object();
  for (const auto& [table, own] : counts.cache) {
    outcome.members["cache"][table] = {{"hits", own.hits}, {"misses", own.misses}};
    if (const std::int64_t ids = own.hits + own.misses; ids > 0) {
      lines.push_back(fmt::format("The cache of {} had {:.1f}% of {}.\n", Json(table).dump(),
                                  100 * static_cast<double>(own.hits) / static_cast<double>(ids), plural(ids, "id")));
    }
  }
  for (const auto& [table, own] : counts.keys) {
    outcome.members["keys"][table] = {
        {"live", own.live}, {"admitted", own.admitted}, {"expired", own.expired}, {"evicted", own.evicted}};
    lines.push_back(fmt::format("{} has {}: this run admitted {}, expired {} and evicted {}.\n", Json(table).dump(),
                                plural(own.live, "key"), own.admitted, own.expired, own.evicted));
  }
  for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) outcome.text += lines[i];
  if (lines.size() > kMostLines) outcome.text += "--json has the counts of the other tables.\n";
}

Outcome run_train(const Compiled& compiled, const std::filesystem::path& source, TrainOptions options) {
  ProgressBar bar;
  double done = 1;
  options.on_message = remark;
  options.callbacks_only_watch = true;
  options.on_step = [&](const Progress& progress) {
    bar.show(progress);
    done = progress.done;
  };
  options.on_eval = [&](std::int64_t step, const Metrics& metrics) {
    bar.end_line();
    if (done < 1) remark(fmt::format("Held out, after step {}: {}", step, metrics_text(metrics)));
  };
  if (options.save) options.should_stop = should_training_stop;
  const TrainResult result = train(compiled, options);
  std::string text = fmt::format("Ran {} ({}) on {}.\n", plural(std::ssize(result.losses), "step"),
                                 plural(result.samples, "sample"), result.ran_on);
  if (!result.losses.empty()) {
    text += fmt::format("The loss went from {:.6g} to {:.6g}. A step took {:.1f} ms (the median, measured).\n",
                        result.losses.front(), result.losses.back(), result.step_seconds * 1e3);
  }
  text += text_of(result.data, "the data") + text_of(result.eval_data, "the held-out data") +
          out_of_range_note(result.out_of_range);
  if (result.stopped) text += fmt::format("Stopped by a signal, after step {}.\n", result.step);
  if (result.stopped_early)
    text += fmt::format("Stopped early, after step {}: {} brought no better {}.\n", result.step,
                        plural(options.patience, "evaluation"), *options.early_stop);
  if (result.saved)
    text += fmt::format("{} {}.\n", result.save_seconds > 0 ? "Saved" : "Nothing was left to do after",
                        result.saved->string());
  Outcome outcome{text,
                  {{"steps", result.losses.size()},
                   {"samples", result.samples},
                   {"losses", result.losses},
                   {"out_of_range", result.out_of_range},
                   {"step_seconds", result.step_seconds},
                   {"most_rounds", result.most_rounds},
                   {"seconds", result.seconds},
                   {"input_wait_seconds", result.input_wait_seconds},
                   {"random_data", options.data.empty()},
                   {"data", json_of(result.data)},
                   {"ran_on", result.ran_on}}};
  outcome.members.update({{"step", result.step},
                          {"stopped", result.stopped},
                          {"saved", result.saved ? Json(result.saved->string()) : Json()},
                          {"load_seconds", result.load_seconds},
                          {"save_seconds", result.save_seconds},
                          {"background_save_seconds", result.background_save_seconds},
                          {"save_wait_seconds", result.save_wait_seconds},
                          {"init",
                           {{"loaded", result.init.loaded},
                            {"grown", result.init.grown},
                            {"initialised", result.init.initialised},
                            {"ignored", result.init.ignored}}}});
  add_table_counts(result.tables, outcome);
  if (!result.metrics.empty()) {
    outcome.text +=
        fmt::format("On {}: {}\n", plural(result.eval_data.rows, "held-out row"), metrics_text(result.metrics));
    outcome.members["eval_data"] = json_of(result.eval_data);
    for (const auto& [name, value] : result.metrics) outcome.members["metrics"][name] = value;
  }
  if (result.best) {
    outcome.text += fmt::format("The best{} was after step {}: {}\n", result.saved ? ", which --init takes," : "",
                                result.best->step, metrics_text(result.best->metrics));
    outcome.members["stopped_early"] = result.stopped_early;
    outcome.members["best"]["step"] = result.best->step;
    for (const auto& [name, value] : result.best->metrics) outcome.members["best"]["metrics"][name] = value;
  }
  if (result.profiled) add_profile(*result.profiled, source, outcome);
  return outcome;
}

Outcome run_calibrate(CalibrateOptions options) {
  options.on_message = remark;
  const Report report = calibrate(options);
  const std::string next =
      options.output ? fmt::format("Wrote {0}; plan with it by compile --cluster {0}", options.output->string())
                     : "Nothing was written; -o FILE.json keeps the profile for compile --cluster.";
  return {fmt::format("{}\n{}\n", report.text, next), {{"profile", Json::parse(report.json)}}};
}

Outcome run_predict(const Compiled& compiled, PredictOptions options) {
  options.on_message = remark;
  const PredictResult result = predict(compiled, options);
  return {
      fmt::format("Ran {} on {}, and wrote {}.\n{}", plural(result.samples, "sample"), result.ran_on,
                  options.output.string(), text_of(result.data, "the data") + out_of_range_note(result.out_of_range)),
      {{"samples", result.samples},
       {"outputs", result.outputs},
       {"batch_seconds", result.batch_seconds},
       {"data", json_of(result.data)},
       {"out_of_range", result.out_of_range},
       {"ran_on", result.ran_on}}};
}

Outcome run_init(const DraftOptions& options) {
  const DraftedModel drafted = draft_model(options);
  for (const std::string& warning : drafted.warnings) remark("warning: " + warning);
  return {drafted.text, Json::parse(drafted.json)};
}

Outcome run_stats(const std::filesystem::path& model, StatsOptions options) {
  options.on_message = remark;
  const StatsResult result = measure_ids(model, options);
  for (const std::string& warning : result.warnings) remark("warning: " + warning);
  Outcome outcome{result.text + "\n" + text_of(result.data, "the data"), Json::parse(result.json)};
  outcome.text += options.output
                      ? fmt::format("Wrote {0}; plan with it by compile --stats {0}\n", options.output->string())
                      : "Nothing was written; -o FILE keeps the figures for compile --stats.\n";
  outcome.members.update({{"warnings", result.warnings}, {"data", json_of(result.data)}});
  return outcome;
}

Outcome run_append(const Arguments& arguments) {
  const std::int64_t count = append_checkpoint_file(arguments.source, arguments.other, arguments.append);
  return {fmt::format("Appended {} to {}.\n", plural(count, "tensor"), arguments.source.string()),
          {{"tensors", count}}};
}

Outcome run_merge(const std::filesystem::path& name, const std::filesystem::path& also_as) {
  merge_checkpoint(name, also_as.empty() ? std::nullopt : std::optional(also_as));
  return {fmt::format("{} is complete{}.\n", name.string(), also_as.empty() ? "" : ", and so is " + also_as.string()),
          {{"path", name.string()}}};
}

}  // namespace

std::string plural(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

std::string metrics_text(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name,
                        std::isfinite(value) ? fmt::format("{:.{}f}", value, value < 100 ? 4 : 0) : "undefined");
  return text;
}

void remark(const std::string& message) {
  // Unlike fmt::print, it does not throw where nobody reads any more.
  std::fputs((message + "\n").c_str(), stderr);
}

Compiled open_source(const std::filesystem::path& source, const Arguments& arguments) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(source, ignored)) return with_warnings(compile_file(source, arguments.compile));
  // In a comparison, the flags may be for the other side.
  if (!arguments.compile_flags.empty() && !std::filesystem::is_regular_file(arguments.source, ignored) &&
      !std::filesystem::is_regular_file(arguments.other, ignored)) {
    throw Error(ErrorKind::BadInput, arguments.compile_flags[0],
                fmt::format("{} is already compiled; leave the flag out, or give {} instead", source.string(),
                            (source / "model.json").string()));
  }
  return with_warnings(open_compiled(source, remark));
}

Outcome run_command(Arguments arguments) {
  const std::string& command = arguments.command;
  if (command == "init") return run_init(arguments.draft);
  if (command == "view") return run_view(arguments);
  if (command == "stats") return run_stats(arguments.source, std::move(arguments.stats));
  if (command == "calibrate") return run_calibrate(std::move(arguments.calibrate));
  if (command == "import") return run_import(arguments);
  if (command == "export") return run_export(arguments.source, std::move(arguments.exporting));
  if (command == "serve") return run_serve(arguments.source, std::move(arguments.serve));
  if (command == "append") return run_append(arguments);
  if (command == "merge") return run_merge(arguments.source, arguments.other);
  if (command == "inspect") return from_report(inspect_checkpoint(arguments.source));
  if (command == "compile" || command == "fit") refuse_folder(arguments.source);
  if (command == "fit") return run_fit(arguments);

  const Compiled compiled = open_source(arguments.source, arguments);
  if (command == "verify") return run_verify(compiled, std::move(arguments.verify));
  if (command == "check") return run_check(compiled, std::move(arguments.check));
  if (command == "train") return run_train(compiled, arguments.source, std::move(arguments.train));
  if (command == "predict") return run_predict(compiled, std::move(arguments.predict));
  if (command == "explain") return from_report(explain(compiled, arguments.name));
  if (command == "diff") return from_report(diff(compiled, open_source(arguments.other, arguments)));
  return run_compile(compiled, arguments.folder);
}

}  // namespace shardwright::cli
