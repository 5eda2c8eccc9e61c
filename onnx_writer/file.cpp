#include "onnx_writer/file.h"

#include <algorithm>

#include "support/fail.h"
#include "support/protobuf.h"

namespace shardwright::onnx {
namespace {

using protobuf::bytes_field;
using protobuf::field_head;
using protobuf::number_field;

constexpr const char* kModelFile = "model.onnx";
constexpr const char* kDataFile = "model.onnx.data";
constexpr int64_t kOnnxFileFormat = 1;
constexpr int64_t kOpset = 18;
constexpr int64_t kIrVersion = 8;  ///< The oldest that has that opset.
/// External data starts at multiples of this, so that it can be mapped. A smaller weight stays in the model.
constexpr int64_t kPageBytes = 4096;

// The numbers of the fields in onnx.proto.
namespace of_model {
enum { IrVersion = 1, Producer = 2, ProducerVersion = 3, Graph = 7, Opset = 8, Metadata = 14 };
}
namespace of_graph {
enum { Node = 1, Name = 2, Initializer = 5, Input = 11, Output = 12 };
}
namespace of_node {
enum { Input = 1, Output = 2, Name = 3, Op = 4, Attribute = 5 };
}
namespace of_attribute {
enum { Name = 1, Integer = 3, Text = 4, Graph = 6, Integers = 8, Type = 20 };
enum { IsInteger = 2, IsText = 3, IsGraph = 5, IsIntegers = 7 };
}  // namespace of_attribute
namespace of_tensor {
enum { Dims = 1, Type = 2, Name = 8, RawData = 9, ExternalData = 13, IsExternal = 14 };
}

std::string key_and_value(int field, const std::string& key, const std::string& value) {
  return bytes_field(field, bytes_field(1, key) + bytes_field(2, value));
}

/// A ValueInfoProto. Without `dims`, even the rank is left open.
std::string value_info(const std::string& name, Element type, const std::optional<Dims>& dims) {
  std::string tensor = number_field(1, static_cast<int64_t>(type)), shape;
  for (const Dim dim : dims.value_or(Dims{})) {
    const std::string symbol = dim.per_sample == 1 ? "batch" : fmt::format("batch*{}", dim.per_sample);
    shape += bytes_field(1, dim.is_batch() ? bytes_field(2, symbol) : number_field(1, dim.size));
  }
  if (dims) tensor += bytes_field(2, shape);
  return bytes_field(1, name) + bytes_field(2, bytes_field(1, tensor));
}

std::string attribute(const std::string& name, int type, const std::string& fields) {
  return bytes_field(of_node::Attribute,
                     bytes_field(of_attribute::Name, name) + fields + number_field(of_attribute::Type, type));
}

std::string attribute(const std::string& name, const Settings::mapped_type& setting) {
  if (const auto* number = std::get_if<int64_t>(&setting))
    return attribute(name, of_attribute::IsInteger, number_field(of_attribute::Integer, *number));
  if (const auto* text = std::get_if<std::string>(&setting))
    return attribute(name, of_attribute::IsText, bytes_field(of_attribute::Text, *text));
  std::string fields;
  for (const int64_t number : std::get<Sizes>(setting)) fields += number_field(of_attribute::Integers, number);
  return attribute(name, of_attribute::IsIntegers, fields);
}

/// Names what the outputs need, and encodes all of it but the initializers.
class GraphEncoder {
 public:
  GraphEncoder(const Builder& graph, const Signature& signature) : graph_(graph), names_(graph.size()) {
    for (const std::vector<Port>* ports : {&signature.inputs, &signature.outputs}) {
      for (const Port& port : *ports) {
        names_[port.value.id] = port.name;
        while (port.name.starts_with(prefix_)) prefix_ += '_';
      }
    }
    for (const size_t id : in_order(signature.outputs)) encode(id);
    fields += bytes_field(of_graph::Name, signature.name);
    for (const Port& port : signature.inputs)
      fields += bytes_field(of_graph::Input, value_info(port.name, port.value.type(), port.dims));
    for (const Port& port : signature.outputs)
      fields += bytes_field(of_graph::Output, value_info(port.name, port.value.type(), port.dims));
  }

  const std::string& name_of(size_t id) {
    if (names_[id].empty()) names_[id] = prefix_ + std::to_string(named_++);
    return names_[id];
  }

  std::string fields;
  std::vector<size_t> initializers;

 private:
  /// Depth first, and without recursion, since an unrolled sequence is deep.
  std::vector<size_t> in_order(const std::vector<Port>& outputs) const {
    std::vector<size_t> order;
    std::vector<bool> is_seen(graph_.size());
    std::vector<std::pair<size_t, bool>> waiting;  // And whether its operands are done.
    for (size_t i = outputs.size(); i-- > 0;) waiting.emplace_back(outputs[i].value.id, false);
    while (!waiting.empty()) {
      const auto [id, is_ready] = waiting.back();
      waiting.pop_back();
      if (is_ready) order.push_back(id);
      if (is_seen[id]) continue;
      is_seen[id] = true;
      waiting.emplace_back(id, true);
      for (const std::vector<size_t>* operands : {&graph_[id].body_outputs, &graph_[id].inputs}) {
        for (size_t i = operands->size(); i-- > 0;) waiting.emplace_back((*operands)[i], false);
      }
    }
    return order;
  }

  void encode(size_t id) {
    const Entry& entry = graph_[id];
    if (entry.kind == Entry::Kind::Weight) names_[id] = name_of(id) + "/" + entry.label;
    if (entry.content) initializers.push_back(id);
    if (entry.kind != Entry::Kind::Computed) return;
    std::string node;
    for (const size_t input : entry.inputs) node += bytes_field(of_node::Input, name_of(input));
    for (size_t i = 0; i < entry.results; ++i) node += bytes_field(of_node::Output, name_of(id + i));
    node += bytes_field(of_node::Name, fmt::format("{} #{}", entry.label, nodes_++));
    node += bytes_field(of_node::Op, entry.op);
    for (const auto& [name, setting] : entry.settings) node += attribute(name, setting);
    if (!entry.body_inputs.empty())
      node += attribute("body", of_attribute::IsGraph, bytes_field(of_attribute::Graph, body_of(entry)));
    (entry.loop ? bodies_[*entry.loop] : fields) += bytes_field(of_graph::Node, node);
  }

  std::string body_of(const Entry& loop) {
    std::string body = bodies_[loop.body_inputs[0]] + bytes_field(of_graph::Name, "body");
    const auto describe = [&](int field, const std::vector<size_t>& ids, size_t scalars) {
      for (size_t i = 0; i < ids.size(); ++i) {
        const std::optional<Dims> dims = i < scalars ? std::optional(Dims{}) : std::nullopt;
        body += bytes_field(field, value_info(name_of(ids[i]), graph_[ids[i]].type, dims));
      }
    };
    describe(of_graph::Input, loop.body_inputs, 2);
    describe(of_graph::Output, loop.body_outputs, 1);
    return body;
  }

  const Builder& graph_;
  Names names_;
  std::string prefix_ = "sw_";  ///< No name of the user's starts with it.
  int64_t named_ = 0;
  int64_t nodes_ = 0;
  std::map<size_t, std::string> bodies_;
};

/// Some bytes, and then perhaps those of a tensor.
struct Piece {
  std::string head;
  const Content* content;

  int64_t bytes() const { return std::ssize(head) + (content == nullptr ? 0 : content->bytes()); }
};

void write_pieces(const Path& path, const std::vector<Piece>& pieces) {
  constexpr size_t kBufferBytes = 1 << 20;
  StagedFile file(path);
  std::string buffer;
  const Sink sink = [&](std::string_view bytes) {
    buffer += bytes;
    if (buffer.size() < kBufferBytes) return;
    file.append(buffer);
    buffer.clear();
  };
  for (const Piece& piece : pieces) {
    sink(piece.head);
    if (piece.content != nullptr) piece.content->write(sink);
  }
  file.append(buffer);
  file.commit();
}

}  // namespace

Names write_files(const Builder& graph, const Signature& signature, int64_t inline_bytes, const Path& folder) {
  GraphEncoder encoder(graph, signature);
  int64_t weight_bytes = 0;
  for (const size_t id : encoder.initializers)
    weight_bytes += graph[id].kind == Entry::Kind::Weight ? graph[id].content->bytes() : 0;

  std::vector<Piece> model = {{std::move(encoder.fields), nullptr}}, data;
  int64_t data_bytes = 0;
  for (const size_t id : encoder.initializers) {
    const Content& content = *graph[id].content;
    std::string tensor;
    for (const int64_t size : content.shape) tensor += number_field(of_tensor::Dims, size);
    tensor += number_field(of_tensor::Type, static_cast<int64_t>(content.type));
    tensor += bytes_field(of_tensor::Name, encoder.name_of(id));
    if (weight_bytes <= inline_bytes || graph[id].kind != Entry::Kind::Weight || content.bytes() < kPageBytes) {
      tensor += field_head(of_tensor::RawData, content.bytes());
      model.push_back({field_head(of_graph::Initializer, std::ssize(tensor) + content.bytes()) + tensor, &content});
      continue;
    }
    const int64_t offset = round_up(data_bytes, kPageBytes);
    data.push_back({std::string(offset - data_bytes, '\0'), &content});
    data_bytes = offset + content.bytes();
    tensor += key_and_value(of_tensor::ExternalData, "location", kDataFile);
    tensor += key_and_value(of_tensor::ExternalData, "offset", std::to_string(offset));
    tensor += key_and_value(of_tensor::ExternalData, "length", std::to_string(content.bytes()));
    model.push_back({bytes_field(of_graph::Initializer, tensor + number_field(of_tensor::IsExternal, 1)), nullptr});
  }

  int64_t graph_bytes = 0;
  for (const Piece& piece : model) graph_bytes += piece.bytes();
  std::string head = number_field(of_model::IrVersion, kIrVersion) + bytes_field(of_model::Producer, "shardwright");
  head += bytes_field(of_model::ProducerVersion, SHARDWRIGHT_VERSION);
  head += bytes_field(of_model::Opset, bytes_field(1, "") + number_field(2, kOpset));
  head += key_and_value(of_model::Metadata, "shardwright_format", std::to_string(kOnnxFileFormat));
  head += field_head(of_model::Graph, graph_bytes);
  if (std::ssize(head) + graph_bytes > kInt32Max) {
    if (data.empty() && inline_bytes > 0) return write_files(graph, signature, 0, folder);
    bad_input("--onnx", "the graph takes {} without its weights, and ONNX's limit is 2 GiB; export fewer outputs",
              format_bytes(static_cast<double>(graph_bytes)));
  }
  model.insert(model.begin(), {head, nullptr});
  write_pieces(folder / kModelFile, model);
  if (data.empty()) return {kModelFile};
  write_pieces(folder / kDataFile, data);
  return {kModelFile, kDataFile};
}

}  // namespace shardwright::onnx
