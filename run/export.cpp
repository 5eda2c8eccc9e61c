#include "checkpoint/weights.h"
#include "checkpoint/whole.h"
#include "driver/folder.h"
#include "graph/analysis/prune.h"
#include "graph/loading/load.h"
#include "onnx_writer/onnx.h"
#include "run/common.h"
#include "run/exporting/export_judge.h"
#include "run/exporting/table_settings.h"
#include "run/state/warm_start.h"

namespace shardwright {
namespace {

constexpr const char* kWeightsName = "weights.safetensors";
constexpr const char* kTransformsName = "transforms.json";
constexpr const char* kOnnxName = "model.onnx";
constexpr const char* kOnnxDataName = "model.onnx.data";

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
  // The next export would take these for its own, even if this one does not write them.
  for (const char* name : {kWeightsName, kTransformsName, kOnnxName, kOnnxDataName}) {
    if (has(name))
      bad_input(options.output.string(),
                "it is not an exported folder, and its {} would be lost; move that away, or choose another folder",
                name);
  }
}

/// Without what only the inputs that were pruned need.
Learned learned_for(const Model& model, const WeightFile& weights) {
  Learned learned = learned_of(weights, model);
  std::erase_if(learned.vocabularies, [&](const auto& own) {
    return std::ranges::count(model.sources->vocabularies, own.first, &Vocabulary::name) == 0;
  });
  std::erase_if(learned.inputs,
                [&](const auto& own) { return std::ranges::count(model.inputs, own.first, &Input::name) == 0; });
  return learned;
}

/// The parameters, and what goes with keyed tables.
Names stored_tensors(const Model& model, const WeightFile& weights, Names names) {
  for (const Table& table : model.tables) {
    if (!table.keyed || !weights.has(table.name)) continue;
    names.push_back(KeyTensors(table.name).keys);
    if (const std::string unknown = unknown_tensors(table)[0].name; weights.has(unknown)) names.push_back(unknown);
  }
  return names;
}

void count_table_bytes(const Model& model, const WeightFile& weights, ExportResult& result) {
  for (const Table& table : model.tables) {
    if (!weights.has(table.name)) continue;
    const StoredTensor& tensor = weights.store().tensors.at(table.name);
    const int64_t rows = rows_in_whole_file(weights.store(), table.name), width = table.width();
    result.table_bytes +=
        rows * (tensor.precision ? stored_row_bytes(*tensor.precision, width) : width * tensor.like.width);
    result.float32_table_bytes += rows * stored_row_bytes(TablePrecision::Float32, width);
  }
}

/// A failure to write is reported under the name that the user knows.
void write_staged(const Path& target, const std::function<void()>& write) {
  try {
    write();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::WriteFailed) throw;
    throw Error(error.kind(), target.string(), error.message());
  }
}

}  // namespace

ExportResult export_model(const Path& source, const ExportOptions& options) {
  finish_update(source);
  const Path file = model_file(source);
  const std::string text = read_text(file);
  const Model whole =
      load_model(text, file.string(), {.batch = options.batch, .mode = Mode::Predict, .outputs = options.outputs});
  if (std::error_code ignored; std::filesystem::equivalent(file, options.output / "model.json", ignored))
    bad_input(options.output.string(),
              "it holds the model that is exported, which would be lost; choose another folder");
  check_export_target(options);
  const WeightFile weights(options.init, whole, Mode::Predict);

  const Model pruned = load_model(prune_model(whole), file.string());
  const Model model = load_model(with_table_settings(pruned, whole, weights), file.string());
  output_columns(model);
  const Learned learned = learned_for(model, weights);
  ExportResult result{.outputs = collect(model.outputs, &Output::name)};
  for (const Parameter* parameter : model.parameters()) {
    if (weights.store().tensors.contains(parameter->name)) result.parameters.push_back(parameter->name);
  }
  count_table_bytes(model, weights, result);

  const Compiled compiled(std::make_shared<const Compilation>(compile_for_one_device(model)));
  const Batch shape(compiled.internals().model, compiled.internals().partitioned.program("predict").program);
  learned.require(compiled.internals().model, shape.inputs());
  std::optional<ExportJudge> judge;
  if (!options.eval.empty()) judge.emplace(text, file, options).measure_given(result);

  StagedFolder staged(options.output);
  const Path staged_weights = staged.path() / kWeightsName;
  stage_compiled(compiled, options.output, staged);
  staged.write(kTransformsName, learned.json(true) + "\n");
  write_staged(options.output / kWeightsName, [&] {
    write_whole_file(weights.store(), staged_weights, stored_tensors(model, weights, result.parameters), {},
                     attachments_of(compiled.internals().model, learned));
  });
  for (const char* name : {kOnnxName, kOnnxDataName}) staged.drop(name);
  if (options.onnx)
    write_staged(options.output / kOnnxName,
                 [&] { write_onnx(model, staged_weights, learned.filled_rows(model), staged.path()); });
  if (judge) judge->measure_exported(staged_weights, result);
  staged.commit();
  tell(options.on_message, weights.describe());
  return result;
}

}  // namespace shardwright
