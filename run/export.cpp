#include "checkpoint/weights.h"
#include "checkpoint/whole.h"
#include "driver/compile.h"
#include "driver/folder.h"
#include "graph/analysis/prune.h"
#include "graph/loading/load.h"
#include "run/common.h"
#include "run/state/warm_start.h"

namespace shardwright {
namespace {

constexpr const char* kWeightsName = "weights.safetensors";
constexpr const char* kTransformsName = "transforms.json";

void check_export_target(const ExportOptions& options) {
  check_compiled_target(options.output);
  std::vector<Path> read = {options.init.file};
  for (const auto& array : options.init.arrays) read.push_back(array.second);
  check_output_file(options.output / kWeightsName, read);
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(options.output / name, ignored);
  };
  if (has(kTransformsName) && has("plan.json")) return;
  for (const char* name : {kWeightsName, kTransformsName}) {
    if (has(name))
      bad_input(options.output.string(),
                "it is not an exported folder, and its {} would be lost; move that away, or choose another folder",
                name);
  }
}

}  // namespace

ExportResult export_model(const Path& source, const ExportOptions& options) {
  finish_update(source);
  const Path file = model_file(source);
  const Model whole = load_model(read_text(file), file.string(),
                                 {.batch = options.batch, .mode = Mode::Predict, .outputs = options.outputs});
  if (std::error_code ignored; std::filesystem::equivalent(file, options.output / "model.json", ignored))
    bad_input(options.output.string(),
              "it holds the model that is exported, which would be lost; choose another folder");
  check_export_target(options);
  const WeightFile weights(options.init, whole, Mode::Predict);

  const Model model = load_model(prune_model(whole), file.string());
  output_columns(model);
  Learned learned = learned_of(weights, model);
  std::erase_if(learned.vocabularies, [&](const auto& own) {
    return std::ranges::count(model.sources->vocabularies, own.first, &Vocabulary::name) == 0;
  });
  std::erase_if(learned.inputs,
                [&](const auto& own) { return std::ranges::count(model.inputs, own.first, &Input::name) == 0; });
  ExportResult result{.outputs = collect(model.outputs, &Output::name)};
  for (const Parameter* parameter : model.parameters()) {
    if (weights.store().tensors.contains(parameter->name)) result.parameters.push_back(parameter->name);
  }

  // Whether it fits is for the machine that serves it to find.
  Cluster cluster = parse_cluster("cpu:1", "");
  cluster.memory_override = int64_t{1} << 46;
  cluster.host_memory_override = int64_t{1} << 56;
  const Step step = make_step(model);
  Hints hints = model_hints(model);
  Names stored = result.parameters;
  for (size_t t = 0; t < model.tables.size(); ++t) {
    const Table& table = model.tables[t];
    if (!contains(result.parameters, table.name)) continue;
    if (stays_sparse(weights.store(), table.name)) hints.tables[t].pin = {.storage = StorageKind::Host};
    if (!table.keyed) continue;
    stored.push_back(KeyTensors(table.name).keys);
    if (const std::string unknown = unknown_tensors(table)[0].name; weights.has(unknown)) stored.push_back(unknown);
  }
  const Compiled compiled(std::make_shared<const Compilation>(compile_model(model, step, cluster, hints)));
  const Batch shape(compiled.internals().model, compiled.internals().partitioned.program("predict").program);
  learned.require(compiled.internals().model, shape.inputs());

  StagedFolder staged(options.output);
  stage_compiled(compiled, options.output, staged);
  staged.write(kTransformsName, learned.json(true) + "\n");
  try {
    write_whole_file(weights.store(), staged.path() / kWeightsName, stored, {},
                     attachments_of(compiled.internals().model, learned));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::WriteFailed) throw;
    throw Error(error.kind(), (options.output / kWeightsName).string(), error.message());
  }
  staged.commit();
  tell(options.on_message, weights.describe());
  return result;
}

}  // namespace shardwright
