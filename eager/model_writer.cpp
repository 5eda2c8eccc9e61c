#include "eager/model_writer.h"

#include <cmath>

#include "eager/trace.h"
#include "graph/loading/load.h"

namespace shardwright::eager {
namespace {

constexpr const char* kPlace = "trace_model";
constexpr int64_t kLargestConstant = 1 << 20;

/// Nested lists, as the op `constant` takes them.
Json elements_of(const Tensor& tensor) {
  if (tensor.size() > kLargestConstant) {
    bad_input(kPlace, "a constant of {} has more than the limit of {} elements; make it a frozen variable",
              describe(type_of(tensor)), format_count(kLargestConstant));
  }
  if (tensor.type() == Type::Int64 && std::ranges::count(tensor.values<int64_t>(), kBatch) > 0)
    bad_input(kPlace,
              "the batch is used as a number, and a model's batch can change; use reduce_mean, or sum ones over it");
  std::vector<Json> level;
  if (tensor.type() == Type::Float32) {
    for (const float value : tensor.values())
      level.push_back(std::isinf(value) ? Json(value > 0 ? "inf" : "-inf") : Json(value));
  } else {
    for (const int64_t value : tensor.values<int64_t>())
      level.push_back(tensor.type() == Type::Bool ? Json(value != 0) : Json(value));
  }
  const Shape shape = tensor.shape();
  for (size_t axis = shape.size(); axis-- > 0;) {
    std::vector<Json> lists(product({shape.begin(), shape.begin() + static_cast<int64_t>(axis)}), Json::array());
    for (size_t i = 0; i < level.size(); ++i) lists[i / shape[axis]].push_back(std::move(level[i]));
    level = std::move(lists);
  }
  return level[0];
}

[[noreturn]] void refuse_second_use(const detail::VariableState& variable) {
  bad_input(variable.place(),
            "a model's table can only be looked up in, and a module's parameter be used by that module; look the rows "
            "up, use the optimizer's weight_decay, or use a plain variable with take and matmul");
}

Json declared_keys(const detail::VariableState& variable) {
  if (variable.type->dtype != DType::Float32)
    bad_input(variable.place(), "a model's parameters are floats; use a constant or an input");
  return Json::parse(variable.attributes);
}

}  // namespace

ModelWriter::ModelWriter(Json settings) : file_({{"format", kModelFormat}}) {
  const Field field(settings, kPlace);
  Names keys = model_keys();
  for (const char* key : {"format", "inputs", "tables", "nodes", "outputs", "loss"}) std::erase(keys, key);
  field.allow_keys(keys);
  batch_ = field.required("batch").integer(1, kLargestBatch);
  field.or_default("seed", Json(Device::options().seed));
  file_.update(settings);
  file_.update({{"inputs", Json::object()}, {"tables", Json::object()}, {"nodes", Json::array()}});
}

void ModelWriter::add_input(const std::string& name, Json declaration) {
  if (file_["inputs"].contains(name))
    bad_input(kPlace, "the input {} is declared twice; keep the first tensor", quote(name));
  append_member(file_["inputs"], name, std::move(declaration));
}

void ModelWriter::push_node(const std::string& name, std::string_view op, const Json& keys) {
  file_["nodes"].emplace_back(Json{{"name", name}, {"op", op}}).update(keys);
}

std::string ModelWriter::name_of(const Tensor& tensor) {
  const std::shared_ptr<detail::TensorState>& state = tensor.internals();
  if (!state->buffer) Trace::of(tensor);
  if (!state->name.empty()) return state->name;
  const auto [found, is_new] = names_.try_emplace(state);
  if (is_new && state->variable) {
    if (state->variable->in_module || tables_.contains(state->variable->name)) refuse_second_use(*state->variable);
    Json keys = {{"shape", tensor.shape()}};
    keys.update(declared_keys(*state->variable));
    push_node(found->second = state->variable->name, "parameter", keys);
  } else if (is_new) {
    push_node(found->second = new_name("constant"), "constant",
              {{"value", elements_of(tensor)}, {"dtype", to_string(state->type.dtype)}});
  }
  return found->second;
}

std::string ModelWriter::table_of(const Tensor& tensor, const Json& quantization) {
  const std::shared_ptr<detail::VariableState>& variable = tensor.internals()->variable;
  if (!variable)
    bad_input(kPlace, "a lookup's table is a tensor of {}; make it a variable, or use take", describe(type_of(tensor)));
  if (names_.contains(tensor.internals())) refuse_second_use(*variable);
  const auto [found, is_new] = tables_.try_emplace(variable->name, variable, quantization);
  if (found->second.first != variable) bad_input(variable->place(), "another table has that name; rename one of them");
  if (found->second.second != quantization)
    bad_input(variable->place(), "its lookups differ in quantization; give all the same");
  if (is_new) {
    Json& table =
        append_member(file_["tables"], variable->name, {{"rows", tensor.shape()[0]}, {"dim", tensor.shape()[1]}});
    table.update(declared_keys(*variable));
    if (!quantization.is_null()) table["quantization"] = quantization;
  }
  return variable->name;
}

void ModelWriter::add_node(const Layer& layer, Json attributes, Tensors inputs, const Tensors& results, bool numbered,
                           const std::string& module_name, const std::shared_ptr<const void>& module) {
  if (layer.has_attribute("table")) {
    attributes["table"] = table_of(inputs[0], attributes.value("quantization", Json()));
    attributes.erase("quantization");
    inputs.erase(inputs.begin());
  }
  Json keys = {{"inputs", Json::array()}};
  for (const Tensor& input : inputs) keys["inputs"].push_back(name_of(input));
  keys.update(attributes);

  std::string name = new_name(module ? module_name : layer.name);
  if (module && names_.try_emplace(module).second) {
    name = module_name;
  } else if (module && !layer.parameters.empty()) {
    keys["share"] = module_name;
    for (const char* owned : {"optimizer", "initializer", "bias_initializer", "frozen"}) keys.erase(owned);
  }
  push_node(name, layer.name, keys);
  for (size_t i = 0; i < results.size(); ++i)
    results[i].internals()->name = numbered ? fmt::format("{}:{}", name, i) : name;
}

std::string ModelWriter::finish(const ModelResults& results) && {
  Json outputs = Json::array();
  for (const auto& [name, tensor] : results.outputs) {
    if (const std::string own = name_of(tensor); own != name) push_node(name, "identity", {{"inputs", {own}}});
    outputs.push_back(name);
  }
  const std::string loss = results.loss ? name_of(*results.loss) : "";
  if (!outputs.empty()) file_["outputs"] = outputs;
  if (results.loss) file_["loss"] = loss;
  std::string text = pretty(file_);
  load_model(text, kPlace);
  return text;
}

Tensor input(const std::string& name, Type type, const Shape& shape, const Attrs& attributes) {
  const std::string place = "the input " + quote(name);
  Trace* trace = Trace::current();
  if (trace == nullptr || trace->model == nullptr)
    bad_input(place, "only a model has inputs; declare it inside trace_model");
  if (shape.empty() || shape[0] != kBatch ||
      std::any_of(shape.begin() + 1, shape.end(), [](int64_t size) { return size < 1; }))
    bad_input(place, "its shape must be kBatch, and then positive sizes");
  TensorType own{dtype_for(type), fixed_dims(shape)};
  own.dims[0] = trace->model->batch();
  Json declaration = {{"dtype", to_string(own.dtype)}, {"shape", Json::parse(AttrValue(shape).json())}};
  declaration.update(*parse_json(AttrValue(attributes).json(), place));
  trace->model->add_input(name, std::move(declaration));
  Tensor tensor = trace->wrap(argument(trace->graph, own));
  tensor.internals()->name = name;
  return tensor;
}

std::string trace_model(const Attrs& settings, const std::function<ModelResults()>& build) {
  ModelWriter writer(*parse_json(AttrValue(settings).json(), kPlace));
  Trace trace(Trace::Kind::Model);
  trace.model = &writer;
  const ModelResults results = build();
  return std::move(writer).finish(results);
}

}  // namespace shardwright::eager
