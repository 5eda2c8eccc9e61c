#include <cstring>

#include "driver/compile.h"
#include "graph/load.h"
#include "run/common.h"
#include "runtime/weights.h"

namespace shardwright {
namespace {

/// An array for each output, with the data's samples in place of the batch.
std::vector<SafetensorsWriter::Entry> output_arrays(const Model& model, int64_t samples) {
  if (model.outputs.empty()) bad_input("", "the model has no outputs; name some with --outputs");
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Output& output : model.outputs) {
    const TensorType& type = model.graph[output.node].type;
    if (!type.has_batch_first() || type.batch_axes() > 1) {
      bad_input("", "the output {} has the shape {}, which is not a row for each sample; choose others with --outputs",
                quote(output.name), to_string(type.dims));
    }
    Sizes shape = type.shape();
    shape[0] = samples * type.dims[0].per_sample;
    entries.push_back({output.name, type.dtype, shape});
  }
  return entries;
}

PredictResult predict_outputs(const Compilation& compilation, const PredictOptions& options) {
  const Model& model = compilation.model;
  output_arrays(model, 0);
  if (options.data.empty()) bad_input("--data", "no file was given; name at least one");
  Batch batch(model, compilation.partitioned.program("predict").program);
  const Dataset data(model, batch.inputs(), options.data, options.allow_out_of_range);
  const WeightFile weights(options.init, model, Mode::Predict);
  std::vector<Path> inputs = options.data;
  inputs.push_back(options.init.file);
  check_output_file(options.output, inputs);

  const Backend backend = find_backend(options.backend, compilation.plan().cluster);
  Session session(compilation, backend);
  weights.load_into(session);
  PredictResult result{.samples = data.size(), .ran_on = describe_devices(backend, compilation.devices())};
  SafetensorsWriter writer(options.output, output_arrays(model, data.size()), {});
  for (int64_t first = 0; first < data.size(); first += model.batch) {
    data.read(first, batch);
    const Prediction prediction = session.predict(batch);
    if (prediction.counters.out_of_range > 0 && !options.allow_out_of_range) {
      refuse_out_of_range(model, model.graph.needed_for(model.output_nodes()), data, batch, first,
                          prediction.counters.out_of_range);
    }
    result.out_of_range += prediction.counters.out_of_range;
    for (size_t i = 0; i < model.outputs.size(); ++i) {
      const int64_t sample_bytes = std::ssize(prediction.outputs[i]) / batch.rows();
      std::memcpy(writer.data(model.outputs[i].name) + first * sample_bytes, prediction.outputs[i].data(),
                  batch.samples * sample_bytes);
    }
  }
  writer.commit();
  tell(options.on_message, weights.describe());
  for (const Output& output : model.outputs) result.outputs.push_back(output.name);
  return result;
}

}  // namespace

PredictResult predict(const Compiled& compiled, const PredictOptions& options) {
  const Compilation& compilation = compiled.internals();
  if (options.outputs.empty()) return predict_outputs(compilation, options);
  Model model = load_model(compilation.model.text, "model.json", {.mode = Mode::Predict, .outputs = options.outputs});
  return predict_outputs(compile_like(compilation, std::move(model), compilation.plan().tables), options);
}

}  // namespace shardwright
