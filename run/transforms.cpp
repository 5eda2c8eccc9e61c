#include "shardwright/transforms.h"

#include <cstring>

#include "checkpoint/weights.h"
#include "driver/compile.h"
#include "graph/loading/load.h"
#include "run/call_guard.h"
#include "run/column_reader.h"
#include "run/state/warm_start.h"
#include "support/folder_update.h"

namespace shardwright {
namespace {

Model exported_model(const Path& folder) {
  finish_update(folder);
  if (std::error_code ignored; !std::filesystem::exists(folder / "transforms.json", ignored)) {
    bad_input(folder.string(),
              "it has no transforms.json, so it is not an exported folder; make one with: shardwright export MODEL "
              "--init WEIGHTS -o DIR");
  }
  const Path file = folder / "model.json";
  return load_model(read_text(file), file.string(), {.mode = Mode::Predict});
}

/// The first release kept the spelling of values only in the weights.
Learned exported_learned(const Path& folder, const Model& model) {
  const Path weights = folder / "weights.safetensors", file = folder / "transforms.json";
  if (std::error_code ignored; std::filesystem::exists(weights, ignored))
    return learned_of(WeightFile({.file = weights}, model, Mode::Predict), model);
  Learned learned = read_learned(read_text(file, kInt64Max), file.string());
  learned.check_against(model, file.string());
  return learned;
}

HostArray input_array(const Model& model, const Batch& batch, int64_t input) {
  const TensorType& type = model.input_type(input);
  HostArray array{stored_name(type.dtype), type.shape()};
  array.shape[0] = batch.samples;
  const int64_t row_bytes = batch.width(input) * byte_width(type.dtype);
  array.bytes.resize(batch.samples * row_bytes);
  for (int64_t sample = 0; sample < batch.samples; ++sample)
    std::memcpy(array.bytes.data() + sample * row_bytes, batch.row<std::byte>(input, sample), row_bytes);
  return array;
}

}  // namespace

class Transforms::State {
 public:
  State(const Path& folder, const MessageHandler& on_message)
      : model(exported_model(folder)), learned(exported_learned(folder, model)) {
    learned.require(model, inputs);
    reader.emplace(model, Batch(model, inputs).with_rows(0), learned, Purpose::Outputs, /*allow_out_of_range=*/false,
                   on_message);
  }

  const Model model;
  const Learned learned;
  const Sizes inputs = inputs_behind(model, model.output_nodes());
  std::optional<ColumnReader> reader;
  CallQueue calls;
};

Transforms::Transforms(const Path& folder, const MessageHandler& on_message)
    : state_(std::make_shared<State>(folder, on_message)) {}

HostArrays Transforms::operator()(const BatchColumns& samples) const {
  const OneAtATime call(state_->calls);
  const Samples read = state_->reader->read(samples);
  HostArrays arrays;
  for (const int64_t input : state_->inputs)
    arrays[state_->model.inputs[input].name] = input_array(state_->model, read.batch, input);
  return arrays;
}

std::map<std::string, ColumnInfo> Transforms::columns() const { return columns_of_sources(state_->model); }

}  // namespace shardwright
