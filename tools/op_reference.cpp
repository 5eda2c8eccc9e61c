// Makes the manual's op reference, and the ops' part of the model schema, from the op table.
//
// usage: shardwright_op_reference ROOT write|check
#include <fmt/ranges.h>

#include <fstream>
#include <iostream>
#include <map>

#include "graph/loading/load.h"
#include "support/files.h"
#include "support/json.h"
#include "tools/op_examples.h"

namespace shardwright {
namespace {

std::string shape_of(const TensorType& type) {
  return fmt::format("`{}`{}", to_string(type.dims),
                     type.dtype == DType::Float32 ? "" : fmt::format(" of {}", to_string(type.dtype)));
}

std::string on_one_line(const Json& value) {
  std::string text = pretty(value);
  text.pop_back();
  return text.find('\n') == std::string::npos ? text : one_line(value);
}

/// The shapes are those that the loader finds.
std::string describe_example(const Layer& layer, const std::string& example) {
  const Model model = load_model(one_line(example_model(layer, example)), layer.name);
  std::map<std::string, NodeId> tensors;
  for (const Input& input : model.inputs) tensors[input.name] = input.node;
  for (const Output& named : model.named) tensors[named.name] = named.node;

  Json keys = Json::parse(example);
  Names inputs, results, attributes;
  for (const Json& input : keys.value("inputs", Json::array()))
    inputs.push_back(input.is_string() ? shape_of(model.graph[tensors.at(input)].type) : one_line(input));
  for (const Output& output : model.outputs) results.push_back(shape_of(model.graph[output.node].type));
  keys.erase("inputs");
  for (const auto& [key, value] : keys.items())
    attributes.push_back(fmt::format("`\"{}\": {}`", key, on_one_line(value)));
  return fmt::format("{}{}{} → {}", fmt::join(inputs, ", "), inputs.empty() || attributes.empty() ? "" : " with ",
                     fmt::join(attributes, ", "), fmt::join(results, ", "));
}

std::string describe_layer(const Layer& layer) {
  std::string text =
      fmt::format("### {}\n\n`{}({})`: {}\n\n", layer.name, layer.name, fmt::join(layer.inputs, ", "), layer.meaning);
  for (const Attribute& attribute : layer.attributes) {
    const Json words = Json::parse(attribute.schema).value("enum", Json::array());
    const std::string need =
        attribute.is_required ? " (required)" : (attribute.usual.empty() ? "" : " (" + attribute.usual + ")");
    text += fmt::format("- `{}`{}: {}{}\n", attribute.name, need, attribute.meaning,
                        words.empty() ? "" : " Choose " + list_words(words.get<Names>()) + ".");
  }
  if (!layer.parameters.empty()) text += fmt::format("- Parameters: {}.\n", layer.parameters);
  for (const std::string& example : layer.examples)
    text += fmt::format("- Example: {}\n", describe_example(layer, example));
  return text + "\n";
}

std::string manual() {
  std::string index, body;
  for (const LayerFamily& family : layer_families()) {
    Names links;
    std::string rows, sections;
    for (const Layer& layer : family.layers) {
      const bool is_plain = layer.attributes.empty() && layer.parameters.empty() && layer.meaning.size() < 50;
      links.push_back(is_plain ? fmt::format("`{}`", layer.name) : fmt::format("[`{0}`](#{0})", layer.name));
      if (is_plain)
        rows += fmt::format("| `{}({})` | {} |\n", layer.name, fmt::join(layer.inputs, ", "), layer.meaning);
      if (!is_plain) sections += describe_layer(layer);
    }
    std::string anchor = lower_case(family.title);
    std::ranges::replace(anchor, ' ', '-');
    index += fmt::format("| [{}](#{}) | {} |\n", family.title, anchor, fmt::join(links, ", "));
    body += fmt::format("## {}\n\n{}\n\n{}{}", family.title, family.note,
                        rows.empty() ? "" : "| op | result |\n|---|---|\n" + rows + "\n", sections);
  }
  body.pop_back();
  return "# Ops\n\n<!-- `make docs` writes this page from the op table in graph/layers/. -->\n\n"
         "These are the ops of a [model file](models.md#nodes), and of [eager tensors](eager.md). Brackets mark "
         "optional\n"
         "inputs, and parentheses defaults. N is the node's name, and B the batch. Axes may be negative.\n\n| family | "
         "ops |\n|---|---|\n" +
         index + "\n" + body;
}

Json attribute_schema(const Attribute& attribute, bool nullable) {
  Json schema = {{"description", attribute.meaning}};
  if (!attribute.usual.empty()) schema["default"] = Json::parse(attribute.usual);
  Json own = Json::parse(attribute.schema);
  if (nullable && own.contains("type")) {
    own["type"] = {own["type"], "null"};
  } else if (nullable && own.contains("enum")) {
    own["enum"].push_back(nullptr);
  } else if (nullable) {
    own = {{"anyOf", {own, {{"type", "null"}}}}};
  }
  schema.update(own);
  return schema;
}

Json layer_schema(const Layer& layer) {
  Json inputs = {{"description", layer.inputs.empty() ? "None." : fmt::format("{}.", fmt::join(layer.inputs, ", "))},
                 {"minItems", layer.least_inputs()}};
  if (layer.most_inputs() < kInt32Max) inputs["maxItems"] = layer.most_inputs();
  Json schema = {{"description", layer.meaning}, {"properties", {{"inputs", inputs}}}, {"required", Json::array()}};
  if (!layer.inputs.empty()) {
    schema["properties"]["inputs"]["type"] = "array";
    schema["required"].push_back("inputs");
  }
  for (const Attribute& attribute : layer.attributes) {
    const bool inherited = attribute.is_required && attribute.shapes_parameters;
    schema["properties"][attribute.name] = attribute_schema(attribute, inherited || !attribute.is_required);
    if (attribute.is_required && !inherited) schema["required"].push_back(attribute.name);
    if (!inherited) continue;
    schema["if"] = {{"$ref", "#/$defs/shares"}};
    schema["else"]["properties"][attribute.name] = {{"not", {{"type", "null"}}}};
    schema["else"]["required"].push_back(attribute.name);
  }
  if (!layer.parameters.empty()) schema["$ref"] = "#/$defs/parameters";
  for (const std::string& example : layer.examples) schema["examples"].push_back(Json::parse(example));
  return schema;
}

/// The definitions "op.NAME", and the list of them in "node", are replaced. All else is written by hand.
std::string schema_with_ops(Json schema) {
  Json definitions = Json::object();
  for (const auto& [name, definition] : schema["$defs"].items()) {
    if (!name.starts_with("op.")) definitions[name] = definition;
  }
  Json names = Json::array(), branches = Json::array();
  for (const LayerFamily& family : layer_families()) {
    for (const Layer& layer : family.layers) {
      names.push_back(layer.name);
      branches.push_back({{"if", {{"properties", {{"op", {{"enum", Names{layer.name}}}}}}, {"required", Names{"op"}}}},
                          {"then", {{"$ref", "#/$defs/op." + layer.name}}}});
      definitions["op." + layer.name] = layer_schema(layer);
    }
  }
  definitions["node"]["properties"]["op"]["enum"] = names;
  definitions["node"]["allOf"] = branches;
  schema["$defs"] = definitions;
  return pretty(schema);
}

std::string text_of(const Path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace
}  // namespace shardwright

int main(int argc, char** argv) {
  using namespace shardwright;
  if (argc != 3) {
    std::cerr << "usage: shardwright_op_reference ROOT write|check\n";
    return 2;
  }
  const Path schema = Path(argv[1]) / "configs/model.schema.json";
  const std::map<Path, std::string> files = {{Path(argv[1]) / "docs/ops.md", manual()},
                                             {schema, schema_with_ops(Json::parse(text_of(schema)))}};
  int stale = 0;
  for (const auto& [path, text] : files) {
    if (std::string_view(argv[2]) == "write") std::ofstream(path) << text;
    if (text_of(path) == text) continue;
    std::cerr << path.string() << " does not match the op table; run make docs\n";
    stale = 1;
  }
  return stale;
}
