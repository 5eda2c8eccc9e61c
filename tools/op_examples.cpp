#include "tools/op_examples.h"

#include <map>
#include <set>

#include "support/json.h"

namespace shardwright {
namespace {

void add_node(Json& model, const std::string& name, const char* op, const Json& inputs, Json keys = Json::object()) {
  keys.update({{"name", name}, {"op", op}, {"inputs", inputs}});
  model["nodes"].push_back(keys);
}

void add_input(Json& model, const std::string& name, const char* dtype, const Sizes& sizes) {
  Json shape = sizes;
  shape.insert(shape.begin(), "batch");
  model["inputs"][name] = {{"dtype", dtype}, {"shape", shape}};
}

void add_tensor(Json& model, const std::string& name) {
  using Shapes = std::map<std::string, Sizes>;
  const Shapes signed_floats = {{"x", {4}},           {"y", {4}},       {"sequence", {2, 4}},
                                {"image", {4, 4, 2}}, {"queries", {6}}, {"states", {2, 6}}};
  const Shapes positive_floats = {{"positive", {4}}, {"weights", {2}}, {"chances", {}}};
  const Shapes integers = {{"ids", {2}}, {"fields", {2}}, {"lengths", {}}};
  const Shapes parameters = {{"vector", {4}}, {"matrix", {4, 2}}, {"matrices", {4, 2, 6}}};

  const std::string raw = name + ".raw";
  if (integers.contains(name)) {
    add_input(model, name, "int32", integers.at(name));
  } else if (parameters.contains(name)) {
    add_node(model, name, "parameter", Json::array(), {{"shape", parameters.at(name)}});
  } else if (name == "mask") {
    add_input(model, raw, "float32", {2});
    add_node(model, name, "greater", {raw, 0.45});
  } else if (name == "probabilities") {
    add_tensor(model, "x");
    add_node(model, name, "sigmoid", Names{"x"});
  } else {
    const bool is_signed = signed_floats.contains(name);
    const Sizes& sizes = (is_signed ? signed_floats : positive_floats).at(name);
    add_input(model, raw, "float32", sizes);
    add_node(model, name + ".centered", "sub", {raw, is_signed ? 0.5 : 0.0});
    add_node(model, name + ".scale", "parameter", Json::array(),
             {{"shape", sizes}, {"initializer", {{"type", "uniform"}, {"low", 1}, {"high", 3}}}});
    add_node(model, name, "mul", {name + ".centered", name + ".scale"});
  }
}

}  // namespace

Json example_model(const Layer& layer, const std::string& example, int64_t copies) {
  Json model = {
      {"format", 1}, {"batch", 5}, {"inputs", Json::object()}, {"nodes", Json::array()}, {"outputs", Json::array()}};
  Json node = Json::parse(example);
  std::set<std::string> added;
  for (const Json& input : node.value("inputs", Json::array())) {
    if (input.is_string() && added.insert(input).second) add_tensor(model, input);
  }
  if (node.contains("table")) model["tables"][node["table"].get<std::string>()] = {{"rows", 7}, {"dim", 6}};
  for (int64_t copy = 0; copy < copies; ++copy) {
    node.update({{"name", fmt::format("out{}", copy)}, {"op", layer.name}});
    model["nodes"].push_back(node);
    model["outputs"].push_back(fmt::format("out{}:{{i}}", copy));
  }
  return model;
}

}  // namespace shardwright
