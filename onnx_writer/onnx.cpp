#include "onnx_writer/onnx.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "onnx_writer/file.h"
#include "onnx_writer/translate.h"
#include "support/fail.h"

namespace shardwright {
namespace onnx {
namespace {

/// The most bytes of weights that stay inside the model's file.
int64_t inline_bytes() {
  constexpr const char* kVariable = "SHARDWRIGHT_ONNX_INLINE_BYTES";
  constexpr int64_t kMost = 2'000'000'000;
  const char* given = std::getenv(kVariable);
  if (given == nullptr || *given == '\0') return kMost;
  const std::string_view text = given;
  const char* end = given + text.size();
  int64_t bytes = -1;
  if (std::from_chars(given, end, bytes).ptr != end || bytes < 0 || bytes > kMost)
    bad_input(kVariable, "it is {}; give a whole number of bytes from 0 to {}, or unset it", quote(text), kMost);
  return bytes;
}

/// A runtime does not check that the inputs agree on it, and would broadcast one that has a single sample.
Value batch_of(Builder& builder, const std::vector<Port>& inputs) {
  if (inputs.empty())
    bad_input("--onnx", "no output depends on an input, so nothing says how large a batch is; export one that does");
  builder.set_label("batch");
  const Values sizes = collect(inputs, [&](const Port& input) {
    return builder.add("Shape", {input.value}, Element::Int64, {{"end", int64_t{1}}});
  });
  if (sizes.size() == 1) return sizes[0];
  return unless(!equal(concat(sizes, 0), sizes[0]), "the inputs differ in their numbers of samples", sizes[0]);
}

Names write_model(const Model& model, const SafetensorsFile& file, const FilledRows& filled, const Path& folder) {
  const int64_t limit = inline_bytes();
  const std::vector<NodeId> needed = model.graph.needed_for(model.output_nodes());
  const auto is_needed = [&](NodeId id) { return std::ranges::binary_search(needed, id); };
  Builder builder;
  Signature signature{model.name.empty() ? "model" : model.name};
  Leaves leaves{.filled = filled};
  for (const Input& input : model.inputs) {
    if (!is_needed(input.node)) continue;
    const TensorType& type = model.graph[input.node].type;
    const Value value = leaves.arguments[input.node] = builder.input(element_of(type.dtype));
    signature.inputs.push_back({input.name, value, type.dims});
  }
  for (const Parameter& parameter : model.dense) {
    if (is_needed(parameter.node)) leaves.arguments[parameter.node] = dense_weight(builder, file, parameter);
  }
  for (int64_t t = 0; t < std::ssize(model.tables); ++t) {
    if (is_needed(model.tables[t].node)) leaves.tables.try_emplace(t, builder, file, model.tables[t]);
  }

  const Shapes shapes(builder, batch_of(builder, signature.inputs));
  const Values results = translate(model, leaves, shapes, model.output_nodes());
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [name, node] = model.outputs[i];
    const Dims& dims = model.graph[node].type.dims;
    builder.set_label(name);
    // The shape is the one that it has already. It is there so that no output is computed without the batch's check.
    const Value checked = call("Reshape", {results[i], shapes.shape_of(dims)}, {{"allowzero", int64_t{1}}});
    const bool is_input = std::ranges::count(signature.inputs, name, &Port::name) > 0;
    signature.outputs.push_back({name, is_input ? results[i] : builder.copy(checked), dims});
  }
  return write_files(builder, signature, limit, folder);
}

}  // namespace
}  // namespace onnx

Names write_onnx(const Model& model, const Path& weights_file, const FilledRows& filled, const Path& folder) {
  return onnx::write_model(model, SafetensorsFile(weights_file), filled, folder);
}

}  // namespace shardwright
