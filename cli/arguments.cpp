#include "cli/arguments.h"

#include "cli/flags.h"
#include "cli/training_flags.h"

namespace shardwright::cli {
namespace {

void add_json(CLI::App& app) { app.add_flag("--json")->description("Print one JSON object on standard output"); }

/// One that compiles no model file by the user's flags.
CLI::App& add_plain_command(CLI::App& app, Arguments& arguments, const std::string& name, const std::string& help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  sub.callback([&arguments, name] { arguments.command = name; });
  add_json(sub);
  return sub;
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name, const std::string& help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  const bool compiles = name == "compile" || name == "fit";
  add_operand(sub, compiles ? "MODEL" : "DIR", arguments.source,
              compiles ? "A model file" : "A compiled folder, or a model file");
  add_json(sub);

  CompileOptions& options = arguments.compile;
  options.judge = ask_compiler;
  const std::vector<CLI::Option*> flags = {
      add_path(sub, "--cluster", options.cluster,
               "CHIP:SHAPE, such as v5e:2x4 (the default) or cpu:8, or a chip profile")
          ->type_name("C"),
      add_number(sub, "--batch", options.batch, "Replace the model's global batch"),
      add_path(sub, "--memory", options.memory, "Replace a device's usable memory, such as 40GiB")->type_name("SIZE"),
      add_path(sub, "--host-memory", options.host_memory,
               "Replace a host's usable memory; 0 keeps every table on the devices")
          ->type_name("SIZE"),
      add_switch(sub, "--mode", options.predict_only, {"train", "predict"},
                 "predict leaves out gradients and optimizer slots"),
      add_path(sub, "--hints", options.hints, "A JSON file of pins, which narrow the search"),
      add_path(sub, "--strategy", options.strategy, "A baseline to take instead of the search's plan, such as row_wise")
          ->type_name("NAME"),
      add_path(sub, "--plan", options.plan, "A plan.json to check and price, without a search"),
      add_path(sub, "--stats", options.stats, "What the stats command measured of the ids"),
      sub.add_flag("--sparsecore", options.sparsecore, "Let tables use a TPU's SparseCores (not yet run on hardware)"),
      sub.add_flag_callback(
          "--trust-estimate", [&options] { options.judge = nullptr; },
          "Do not ask the target's compiler whether a nearly full plan fits"),
      add_number<int>(sub, "--threads", options.threads, "Threads for the search (default: every core)"),
  };
  for (CLI::Option* flag : flags) flag->group(compiles ? "Options" : "With a model file");
  sub.callback([&arguments, name, flags] {
    arguments.command = name;
    for (const CLI::Option* flag : flags) {
      if (flag->count() == 0) continue;
      arguments.compile_flags.push_back(flag->get_name());
      if (flag->get_items_expected_max() > 0) arguments.compile_flags.push_back(flag->results().back());
    }
  });
  return sub;
}

void add_reports(CLI::App& app, Arguments& arguments) {
  add_command(app, arguments, "explain", "Say why a plan is as it is, and what else was possible")
      .add_option("NAME", arguments.name, "A table, a dense parameter or a node (default: an overview)")
      ->type_name("");
  CLI::App& diff = add_command(app, arguments, "diff", "Say what moved between two plans, and what it costs");
  add_operand(diff, "OTHER", arguments.other, "The folder or the model file to compare it with");
  CLI::App& fit = add_command(app, arguments, "fit", "Find the smallest slice of each chip that holds a model");
  add_list(fit, "--chip", arguments.fit.chips, "Chips, or their profiles (default: every built-in accelerator)")
      ->allow_extra_args(false);
  add_path(fit, "-o,--output", arguments.fit.page, "Also write a page with a chart of the step against the chips");
  add_number<int>(fit, "--slices", arguments.fit.slices,
                  "How many to plan of each chip, from the smallest on (default: 4, or 6 with -o)");
  for (const char* flag : {"--cluster", "--strategy", "--plan"}) fit.get_option(flag)->group("");
}

void add_view(CLI::App& app, Arguments& arguments) {
  CLI::App& view = add_command(app, arguments, "view", "Show a plan, two plans or training runs in a browser");
  view.get_option("DIR")->description(
      "A compiled folder, a plan.json, a model file, a file of train --metrics, or what fit --json printed");
  CLI::Option* other = add_path(view, "OTHER", arguments.other, "A second one, to see what changed")->type_name("");
  add_files(view, "RUNS", arguments.view.more, "More files of train --metrics")->type_name("");
  CLI::Option* output =
      add_path(view, "-o,--output", arguments.view.output, "Write the page there, and do not open it");
  CLI::Option* serve = view.add_flag("--serve", arguments.view.serve,
                                     "Serve a page that plans again when you change pins, batch or cluster")
                           ->excludes(other)
                           ->excludes(output);
  add_number<int>(view, "--port", arguments.view.port, "On 127.0.0.1 (default: a free one)")->needs(serve);
  view.add_flag("--no-open", arguments.view.no_open, "Only say where the page is");
}

void add_backend(CLI::App& app, std::string& backend, const std::string& usual) {
  app.add_option("--backend", backend, "cpu, tpu, cuda or the path of a PJRT plugin (default: " + usual + ")")
      ->type_name("B");
}

void add_text_options(CLI::App& app, TextOptions& text) {
  add_path(app, "--format", text.format,
           "For files whose endings name none: csv, jsonl, parquet, arrow, tfrecord, libsvm, libffm and so on")
      ->type_name("NAME");
  add_path(app, "--separator", text.separator,
           "Between cells, such as :: or tab, space or whitespace (default: found from a text file's first lines)")
      ->type_name("TEXT");
  add_path(app, "--decimal", text.decimal, "The decimal mark of a text file: . or ,")->type_name("C");
  add_number(app, "--skip-rows", text.skip_rows, "Lines to skip at the top of each text file");
}

/// Returns `--data`.
CLI::Option* add_data(CLI::App& app, auto& options) {
  CLI::Option* data = add_files(app, "--data", options.data,
                                "Files, folders or patterns, read in order: CSV, JSON Lines, Parquet, Arrow, "
                                "TFRecord, libsvm, libffm, .npy, .npz or safetensors");
  add_text_options(app, options.text);
  return data;
}

void add_table_precision(CLI::App& app, std::string& precision) {
  app.add_option("--table-precision", precision, "Round the tables to float32, bfloat16, int8 or int4")->type_name("P");
}

void add_init(CLI::App& app, Arguments& arguments) {
  CLI::App& init = add_plain_command(app, arguments, "init", "Look at data files, and write a first model for them");
  DraftOptions& options = arguments.draft;
  add_files(init, "DATA", options.data, "Files, folders or patterns, in any format that train reads")
      ->type_name("")
      ->required();
  add_path(init, "--label", options.label, "The column to predict")->type_name("COLUMN")->required();
  add_path(init, "-o,--output", options.output, "The model file to write; without it, the columns are only described");
  init.add_flag("--force", options.force, "Replace that file if it exists");
  add_path(init, "--task", options.task, "classes or number, for a label that could be either")->type_name("TASK");
  for (CLI::Option* list :
       {add_list(init, "--columns", options.columns, "Names for a file without a header (default: c1, c2 and so on)"),
        add_list(init, "--ignore", options.ignore, "Columns to leave out; * stands for any text"),
        add_list(init, "--trust", options.trust, "Columns to use although they give the label away")})
    list->allow_extra_args(false);
  add_number(init, "--batch", options.batch, "The model's global batch (default: by the number of rows)");
  add_number(init, "--max-bytes", options.max_bytes, "Of larger data, only that much is read (default: 1073741824)");
  add_text_options(init, options.text);
}

void add_stats(CLI::App& app, Arguments& arguments) {
  CLI::App& stats = add_plain_command(app, arguments, "stats", "Measure the ids in the data, for compile --stats");
  add_operand(stats, "MODEL", arguments.source, "A model file, or a compiled folder");
  add_data(stats, arguments.stats)->required();
  add_number(stats, "--batch", arguments.stats.batch, "Replace the model's global batch");
  add_path(stats, "--init", arguments.stats.init,
           "Weights whose vocabularies and buckets to use, instead of learning them");
  add_path(stats, "-o,--output", arguments.stats.output,
           "The JSON file to write; without it, the figures are only printed");
}

/// Returns `--init`.
CLI::Option* add_weights(CLI::App& app, WeightOptions& weights) {
  const auto read = [&weights](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      std::error_code ignored;
      const size_t equals = std::filesystem::exists(word, ignored) ? std::string::npos : word.find('=');
      const bool is_npy = CLI::detail::to_lower(word).ends_with(".npy"),
                 is_named = is_npy && equals != std::string::npos;
      const std::filesystem::path path = is_named ? word.substr(equals + 1) : word;
      const std::string name = is_named ? word.substr(0, equals) : path.stem().string();
      if (is_npy ? !weights.arrays.emplace(name, path).second : !std::exchange(weights.file, path).empty())
        throw Error(
            ErrorKind::BadInput, "--init",
            "\"" + word +
                "\" is one too many; give one checkpoint or safetensors file, and one .npy file for a parameter");
    }
  };
  CLI::Option* init =
      app.add_option_function<std::vector<std::string>>(
             "--init", read, "Weights: a checkpoint folder or a safetensors file, and any of TABLE=FILE.npy")
          ->type_name("FILE");
  add_switch(app, "--init-layout", weights.torch_layout, {"shardwright", "torch"},
             "torch has dense weights as [out, in]")
      ->needs(init);
  app.add_flag("--ignore-unknown", weights.ignore_unknown, "Skip weights that the model does not have")->needs(init);
  app.add_flag("--allow-other-ids", weights.allow_other_ids, "Load weights whose ids were made in another way")
      ->needs(init);
  return init;
}

/// The options that `train` and `predict` share. Returns `--init`.
CLI::Option* add_inputs(CLI::App& app, auto& options, WeightOptions& weights) {
  add_data(app, options);
  app.add_flag("--allow-out-of-range", options.allow_out_of_range,
               "Count ids that are out of range as padding, instead of stopping");
  CLI::Option* init = add_weights(app, weights);
  app.add_flag("--weights-only", weights.weights_only, "Skip the optimizer's slots and the step")->needs(init);
  add_backend(app, options.backend, "the cluster's own");
  return init;
}

void add_outputs(CLI::App& app, std::vector<std::string>& outputs) {
  add_list(app, "--outputs", outputs, "Nodes to compute instead of the model's outputs");
}

void add_calibrate(CLI::App& app, Arguments& arguments) {
  CLI::App& sub = add_plain_command(app, arguments, "calibrate",
                                    "Measure this machine's devices, for plans that are priced by them");
  add_path(sub, "--cluster", arguments.calibrate.cluster, "The devices to measure, such as cpu:8 or v5e:2x4")
      ->type_name("C")
      ->required();
  add_backend(sub, arguments.calibrate.backend, "the cluster's own");
  add_path(sub, "-o,--output", arguments.calibrate.output,
           "The profile to write, for --cluster; without it, the figures are only printed");
}

void add_import(CLI::App& app, Arguments& arguments) {
  CLI::App& sub =
      add_plain_command(app, arguments, "import", "Convert a PyTorch or HugeCTR model, or TorchRec's tables or plan");
  add_operand(sub, "FILE", arguments.source, "A JSON file, or a .pt2 file of torch.export.save");
  sub.footer("A .pt2 file holds pickles, so loading it can run code. Trust it as you would a program.");
  add_path(sub, "-o,--output", arguments.importing.output,
           "The model or hints file to write; without it, it is printed. For a .pt2 file, a folder");
  add_number(sub, "--batch", arguments.importing.batch, "The model's global batch, instead of the file's");
  add_path(sub, "--model", arguments.importing.model, "For a plan: the model whose tables it places");
}

void add_export(CLI::App& app, Arguments& arguments) {
  CLI::App& sub =
      add_plain_command(app, arguments, "export", "Write whole weights, and a program that predicts on one device");
  add_operand(sub, "MODEL", arguments.source, "A model file, or a compiled folder");
  add_weights(sub, arguments.exporting.init)->required();
  add_path(sub, "-o,--output", arguments.exporting.output, "The folder to write")->type_name("DIR")->required();
  add_outputs(sub, arguments.exporting.outputs);
  add_number(sub, "--batch", arguments.exporting.batch, "The program's batch, instead of the model's");
  sub.add_flag("--onnx", arguments.exporting.onnx, "Also write model.onnx, which ONNX Runtime runs for any batch");
  add_table_precision(sub, arguments.exporting.init.table_precision);
  add_files(sub, "--eval", arguments.exporting.eval, "Held-out data, for the metrics before and after the export");
  add_text_options(sub, arguments.exporting.text);
}

void add_serve(CLI::App& app, Arguments& arguments) {
  CLI::App& sub =
      add_plain_command(app, arguments, "serve", "Score raw columns over HTTP, by the Open Inference Protocol");
  ServerOptions& options = arguments.serve;
  add_operand(sub, "DIR", arguments.source, "An exported folder");
  add_path(sub, "--host", options.host, "The address to listen on (default: 127.0.0.1, for this machine alone)")
      ->type_name("H");
  add_number<int>(sub, "--port", options.port, "The port, or 0 for a free one (default: 8000)");
  add_path(sub, "--cluster", options.cluster, "The devices to shard the model over (default: cpu:1)")->type_name("C");
  add_path(sub, "--memory", options.memory, "Replace a device's usable memory, such as 40GiB")->type_name("SIZE");
  add_backend(sub, options.backend, "the cluster's own");
  add_path(sub, "--init", options.init, "A run's folder or a weight file to follow, instead of DIR's weights");
  add_table_precision(sub, options.table_precision);
  sub.add_flag("--allow-out-of-range", options.allow_out_of_range,
               "Count ids that are out of range as padding, instead of refusing the request");
  add_number(sub, "--max-request-bytes", options.max_request_bytes, "A larger request gets 413 (default: 16777216)");
  add_number(sub, "--max-rows", options.max_rows, "A request with more rows gets 413 (default: 16384)");
  add_number(sub, "--max-queue", options.max_queue, "With more rows waiting, a request gets 503 (default: 65536)");
}

void add_checkpoint(CLI::App& app, Arguments& arguments) {
  CLI::App& checkpoint =
      *app.add_subcommand("checkpoint", "Build a checkpoint from parts, or look into one")->require_subcommand(1);
  const auto add = [&](const std::string& name, const std::string& help) -> CLI::App& {
    CLI::App& sub = add_plain_command(checkpoint, arguments, name, help);
    add_operand(sub, "NAME", arguments.source, "The checkpoint: a folder, or a .safetensors file");
    return sub;
  };
  CLI::App& append = add("append", "Add tensors, whole or as a slice, to those that wait under a name");
  add_operand(append, "FILE", arguments.other, "A safetensors or .npy file");
  add_path(append, "--tensor", arguments.append.tensor, "The only array to take, or the name for a .npy file's")
      ->type_name("NAME");
  add_list(append, "--shape", arguments.append.shape, "That of the whole tensor")->allow_extra_args(false);
  add_path(append, "--slice", arguments.append.slice, "The part of it that the array is, such as 0:50 or 1::2,:")
      ->type_name("S");
  add_number(append, "--step", arguments.append.step, "The finished updates (default: the file's)");
  add_path(add("merge", "Make what waits under a name a complete checkpoint"), "-o,--output", arguments.other,
           "Also write it as one ordinary .safetensors file");
  add("inspect", "Check a checkpoint, and list its tensors");
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Shards a recommender model over many devices, and runs it on XLA.", "shardwright");
  app.set_version_flag("--version", "shardwright " SHARDWRIGHT_VERSION);
  app.add_flag("--json")->group("");
  app.require_subcommand(0, 1);

  add_init(app, arguments);

  CLI::App& compile = add_command(app, arguments, "compile", "Plan a model for a cluster, and emit its programs");
  add_path(compile, "-o,--output", arguments.folder, "The folder to write; without it, the plan is only printed")
      ->type_name("DIR");

  CLI::App& verify =
      add_command(app, arguments, "verify", "Run a few steps, and compare them with a one-device reference");
  add_number(verify, "--steps", arguments.verify.steps, "Training steps to compare (default: 3)");
  add_backend(verify, arguments.verify.backend, "cpu");

  CLI::App& check =
      add_command(app, arguments, "check", "Have the target's own compiler compile the programs, with no device");
  add_backend(check, arguments.check.backend, "the cluster's own");

  CLI::App& train = add_command(app, arguments, "train", "Train on data files, or on seeded random batches");
  WeightOptions start;
  const CLI::Option* init = add_inputs(train, arguments.train, start);
  add_training(train, arguments.train);
  add_hosts(train, arguments.hosts);

  CLI::App& predict = add_command(app, arguments, "predict", "Write one row of outputs for each sample");
  add_inputs(predict, arguments.predict, arguments.predict.init)->required();
  predict.get_option("--data")->required();
  add_path(predict, "-o,--output", arguments.predict.output, "The .csv, .tsv, .parquet or .safetensors file to write")
      ->required();
  add_list(predict, "--keep", arguments.predict.keep, "Columns of the data to write beside the outputs");
  add_outputs(predict, arguments.predict.outputs);
  add_table_precision(predict, arguments.predict.init.table_precision);
  CLI::Option* catalog = add_files(predict, "--catalog", arguments.predict.catalog,
                                   "Items for an in_batch_softmax's towers; each sample gets its best");
  add_number(predict, "--top", arguments.predict.top, "How many of them (default: 10)")->needs(catalog);
  add_path(predict, "--item", arguments.predict.item, "The column that names them (default: that of their ids)")
      ->type_name("COLUMN")
      ->needs(catalog);

  add_stats(app, arguments);
  add_calibrate(app, arguments);
  add_checkpoint(app, arguments);
  add_import(app, arguments);
  add_export(app, arguments);
  add_serve(app, arguments);
  add_reports(app, arguments);
  add_view(app, arguments);

  const auto help = [&] {
    return "see: shardwright " + (app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ") +
           "--help";
  };
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw Error(ErrorKind::BadInput, "", std::string(error.what()) + "; " + help());
  }
  if (app.get_subcommands().empty())
    throw Error(
        ErrorKind::BadInput, "",
        "choose a command: init, compile, view, verify, check, train, predict, stats, calibrate, checkpoint, import, "
        "export, serve, explain, diff or fit; " +
            help());
  if (init->count() > 0) arguments.train.init = start;
  return arguments;
}

}  // namespace shardwright::cli
