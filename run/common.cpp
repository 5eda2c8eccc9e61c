#include "run/common.h"
#include "arrays/safetensors.h"
#include "kernels/lookup_rules.h"
#include "support/interrupt.h"

namespace shardwright {

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void check_trains(const Model& model) {
  if (!model.loss) {
    bad_input("",
              "{} only predicts: it has no \"loss\", or was compiled with --mode predict; give it a loss, and compile "
              "it for training",
              quote(model.name));
  }
}

void check_output_file(const Path& path, const std::vector<Path>& inputs) {
  for (const Path& input : inputs) {
    std::error_code ignored;
    if (std::filesystem::equivalent(path, input, ignored))
      bad_input(path.string(), "it is also read by this run, and would be lost; choose another name");
  }
  check_writable(path);
}

Path model_file(const Path& source) {
  std::error_code ignored;
  return std::filesystem::is_directory(source, ignored) ? source / "model.json" : source;
}

std::vector<OutputColumn> output_columns(const Model& model) {
  if (model.outputs.empty()) bad_input("", "the model has no outputs; name some with --outputs");
  std::vector<OutputColumn> columns;
  for (const Output& output : model.outputs) {
    const TensorType& type = model.graph[output.node].type;
    if (!type.has_batch_first() || type.batch_axes() > 1) {
      bad_input("", "the output {} has the shape {}, which is not a row for each sample; choose others with --outputs",
                quote(output.name), to_string(type.dims));
    }
    const Sizes shape = type.shape();
    columns.push_back({output.name, type.dtype, {shape.begin() + 1, shape.end()}, type.dims[0].per_sample});
  }
  return columns;
}

std::vector<Path> paths_of(const Dataset& data) {
  std::vector<Path> paths;
  for (const DataFile& file : data.files()) {
    paths.push_back(file.path);
    for (const auto& array : file.arrays) paths.push_back(array.second);
  }
  return paths;
}

void share_outputs(Runtime& runtime, Prediction& prediction) {
  if (runtime.processes() == 1) return;
  for (std::vector<char>& output : prediction.outputs) {
    for (const std::string& theirs : runtime.share({output.begin(), output.end()}))
      std::ranges::transform(output, theirs, output.begin(), std::bit_or<char>());
  }
}

std::string describe_span(const Dataset& data, const Samples& samples) {
  const auto [first, last] =
      std::ranges::minmax(samples.origins, {}, [](Origin origin) { return std::pair(origin.file, origin.line); });
  return fmt::format("from {} to {}", data.place(first), data.place(last));
}

Range own_rows(const DeviceSession& session) {
  const int64_t batch = session.compilation().model.batch;
  const int64_t each = ceil_div(batch, session.compilation().devices());
  return {std::min(session.devices().start * each, batch), std::min(session.devices().stop * each, batch)};
}

Names check_in_range(const std::vector<NodeId>& nodes, const Dataset& data, const Samples& samples,
                     const std::string& way_out) {
  const Model& model = data.model();
  const Batch& batch = samples.batch;
  Names computed;
  for (const NodeId id : nodes) {
    const Node& node = model.graph[id];
    if (node.op != Op::Lookup) continue;
    const auto& lookup = node.get<attributes::Lookup>();
    const Table& table = model.tables[lookup.table];
    std::vector<std::optional<int64_t>> inputs;
    for (size_t i = 1; i < node.inputs.size(); ++i) inputs.push_back(plain_input(model, node.inputs[i]));
    inputs.resize(3);
    if (!inputs[0] || (lookup.pooling == Pooling::Fields && !inputs[2])) computed.push_back(quote(node.scope));
    for (int64_t sample = 0; inputs[0] && sample < batch.samples; ++sample) {
      for (int64_t column = 0; column < batch.width(*inputs[0]); ++column) {
        const auto value = [&](size_t operand) { return batch.get(*inputs[operand], sample, column); };
        const auto place = [&](size_t operand) {
          return data.place(samples.origins[sample], *inputs[operand], column);
        };
        if (is_padding(value(0), inputs[1] ? static_cast<float>(value(1)) : 1)) continue;
        if (!table.keyed && !is_in_range(value(0), table.rows())) {
          bad_input(place(0), "the id {:.0f} is out of range: the table {} has {} rows, and padding is -1; {}",
                    value(0), quote(table.name), table.rows(), way_out);
        }
        if (inputs[2] && !is_in_range(value(2), lookup.places)) {
          bad_input(place(2), "the field id {:.0f} is out of range: {} has {}; {}", value(2), quote(node.scope),
                    counted(lookup.places, "field"), way_out);
        }
      }
    }
  }
  return computed;
}

void check_first_rows(const Encoder& encoder, const std::vector<NodeId>& nodes, bool allow_out_of_range,
                      const std::string& way_out, int64_t rows) {
  constexpr int64_t kFirstRows = 128;
  const Dataset& data = encoder.data();
  for (int64_t file = 0; file < std::ssize(data.files()); ++file) {
    allow_interrupt();
    data.peek(file, kFirstRows, [&](Chunk chunk) {
      Samples samples = encoder.encode(chunk);
      samples.batch.samples = std::min(samples.batch.samples, rows);
      if (!allow_out_of_range) check_in_range(nodes, data, samples, way_out);
    });
  }
}

void refuse_out_of_range(const std::vector<NodeId>& nodes, const Dataset& data, const Samples& samples, int64_t count,
                         const std::string& advice) {
  const std::string way_out = fmt::format("this batch has {} out of range; {}", counted(count, "id"), advice);
  const Names computed = check_in_range(nodes, data, samples, way_out);
  if (computed.empty()) bad_input("another process's share of the data", "{}", way_out);
  bad_input("the batch " + describe_span(data, samples), "the ids that the model computes for {} go out of range: {}",
            list_words(computed), way_out);
}

Sizes inputs_behind(const Model& model, const std::vector<NodeId>& nodes) {
  const std::vector<NodeId> needed = model.graph.needed_for(nodes);
  Sizes inputs = first_integers(std::ssize(model.inputs));
  std::erase_if(inputs, [&](int64_t input) { return !std::ranges::binary_search(needed, model.inputs[input].node); });
  return inputs;
}

void append_rows(const Model& model, const Output& output, const std::vector<char>& bytes, Range rows, HostArray& to) {
  const TensorType& type = model.graph[output.node].type;
  if (to.shape.empty()) {
    to = {stored_name(type.dtype), type.shape()};
    to.shape[0] = 0;
  }
  const int64_t row_bytes = type.sample_elements() * byte_width(type.dtype);
  const auto part = std::as_bytes(std::span(bytes)).subspan(rows.start * row_bytes, rows.size() * row_bytes);
  to.bytes.insert(to.bytes.end(), part.begin(), part.end());
  to.shape[0] += rows.size() * type.dims[0].per_sample;
}

}  // namespace shardwright
