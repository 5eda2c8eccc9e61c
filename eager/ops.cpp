// The op table, on eager tensors: plain ops, and modules for those with parameters.
#include "eager/model_writer.h"
#include "eager/trace.h"
#include "graph/optimizers/optimizer_choice.h"

namespace shardwright::eager {

struct detail::ModuleState {
  std::string name;
  const Layer* layer;
  std::string attributes;
  std::map<std::string, Variable> variables = {};  ///< By suffix.
  Names used = {};                                 ///< The suffixes that the op asked for, in that order.
  std::optional<Variable> calls = {};              ///< Those in training, which stand for the step in dropout.
  bool called = false;
  Programs programs = {};
};

namespace {

const Layer& layer_named(std::string_view name) {
  Json node = {{"op", name}};
  return find_layer(Field(node, "").required("op"));
}

void check_keys(const Layer& layer, const Field& node) {
  Names keys = layer.keys();
  for (const char* key : {"name", "op", "inputs", "count", "share", "parameter_names", "table"}) std::erase(keys, key);
  if (layer.has_attribute("table")) keys.push_back("quantization");
  node.allow_keys(keys);
}

Expr table_for(Expr table, const Field& node, attributes::Lookup& lookup, bool in_model) {
  const TensorType type = table.type();
  if (type.dtype != DType::Float32 || type.rank() != 2 || type.elements() == 0 ||
      (!in_model && type.dims[0].size > kInt32Max)) {
    bad_input("", "the table, its first input, is {}; give floats of [rows, dim], with at most {} rows", describe(type),
              format_count(kInt32Max));
  }
  lookup.quantization = read_quantization(node);
  return table;
}

Variable variable_of(detail::ModuleState& module, const std::string& suffix) {
  Variable variable = module.variables.try_emplace(suffix, ParameterSpec{suffix}.name_in(module.name)).first->second;
  variable.internals()->in_module = true;
  return variable;
}

[[noreturn]] void refuse_suffix(const detail::ModuleState& module, const std::string& suffix) {
  bad_input("the module " + quote(module.name), "it has no parameter {}; {}", quote(suffix),
            suggest(suffix, module.used));
}

/// What an op with parameters or a mode needs, from a module's variables.
void serve_module(detail::ModuleState& state, bool training, LayerContext& context) {
  Trace& trace = *Trace::current();
  const Field node = context.node;
  const auto statistics = std::make_shared<std::map<NodeId, Variable>>();
  context.frozen = !state.layer->parameters.empty() && is_frozen(node);
  context.parameter = [&, node, statistics](const ParameterSpec& spec) {
    const Variable variable = variable_of(state, spec.suffix);
    if (!variable.has_value()) declare(variable, spec.shape, spec.initializer_in(node));
    variable.internals()->learns = !spec.is_statistic && !context.frozen;
    const Expr value = trace.expr(variable.read());
    if (const TensorType wanted{DType::Float32, fixed_dims(spec.shape)}; value.type() != wanted) {
      bad_input("", "it needs {} to be {}, and that is {}; give it inputs of one width, and values of that shape",
                quote(variable.name()), describe(wanted), describe(value.type()));
    }
    if (!contains(state.used, spec.suffix)) state.used.push_back(spec.suffix);
    statistics->insert_or_assign(value.id, variable);
    return value;
  };
  context.by_mode = [training](Expr in_training, Expr otherwise) { return training ? in_training : otherwise; };
  context.observe = [&trace, training, statistics](Expr statistic, Expr value, Expr /*user*/, double momentum) {
    if (training) statistics->at(statistic.id).assign(trace.wrap(statistic - (statistic - value) * momentum));
  };
  context.noise = [&trace, &state, training](const Dims& dims) {
    Expr step = scalar(trace.graph, 0, DType::Int32);
    if (training) {
      if (!state.calls) state.calls = counter(state.name + "/calls");
      step = trace.expr(state.calls->read());
      state.calls->assign(trace.wrap(step + 1));
    }
    return uniform_noise(step, dims, Device::options().seed, state.name);
  };
}

/// Expands an op into the current trace. `serve` adds what a module has.
Tensors expand_op(const Layer& layer, const std::string& attributes, const Tensors& inputs,
                  const std::shared_ptr<detail::ModuleState>& module, const std::function<void(LayerContext&)>& serve) {
  Trace& trace = *Trace::current();
  const std::string place = module ? fmt::format("{} {}", layer.name, quote(module->name)) : layer.name;
  const std::shared_ptr<Json> keys = parse_json(attributes, place);
  Json as_written = *keys;  // Before the defaults are filled in.
  LayerContext context{trace.graph, Field(*keys, place)};
  check_keys(layer, context.node);
  for (const Tensor& input : inputs) context.inputs.push_back(at_place(place, [&] { return trace.expr(input); }));
  if (trace.model != nullptr) context.batch = trace.model->batch();
  if (layer.has_attribute("table")) {
    if (inputs.size() < 2)
      bad_input(place, "it has {}; give the table, and then the ids", counted(std::ssize(inputs), "input"));
    context.table = [&, table = context.inputs[0]](attributes::Lookup& lookup) {
      return table_for(table, context.node, lookup, trace.model != nullptr);
    };
    context.inputs.erase(context.inputs.begin());
  }
  serve(context);

  const Results expanded = module ? at_place("the module " + quote(module->name), [&] { return layer.apply(context); })
                                  : layer.apply(context);
  Tensors results = collect(expanded.all, [&](Expr result) { return trace.wrap(result); });
  if (trace.model != nullptr)
    trace.model->add_node(layer, std::move(as_written), inputs, results, expanded.numbered, module ? module->name : "",
                          module);
  return results;
}

Tensor only(Tensors results, std::string_view name, std::string_view instead) {
  if (results.size() != 1)
    bad_input(std::string(name), "it has {}; use {}", counted(std::ssize(results), "result"), instead);
  return std::move(results[0]);
}

}  // namespace

Tensors op_results(std::string_view name, const Tensors& inputs, const Attrs& attributes) {
  static const detail::Programs kPrograms;
  std::string key(name);
  for (const Attr& attribute : attributes)
    key.append(1, '\0').append(attribute.name).append(1, '\0').append(attribute.value.json());
  return kPrograms.call(std::move(key), inputs, [&name, &attributes](const Tensors& in) {
    return expand_op(layer_named(name), AttrValue(attributes).json(), in, nullptr, [](LayerContext& context) {
      const auto refuse = [](const auto&...) -> Expr {
        bad_input("", "it keeps state between calls; make a Module for it");
      };
      context.parameter = refuse;
      context.noise = refuse;
    });
  });
}

Tensor op(std::string_view name, const Tensors& inputs, const Attrs& attributes) {
  return only(op_results(name, inputs, attributes), name, "op_results");
}

Module::Module(std::string name, std::string_view op, const Attrs& attributes)
    : state_(std::make_shared<detail::ModuleState>(
          detail::ModuleState{std::move(name), &layer_named(op), AttrValue(attributes).json()})) {
  const std::string place = "the module " + quote(state_->name);
  check_keys(*state_->layer, Field(*parse_json(state_->attributes, place), place));
}

Tensors Module::results(const Tensors& inputs) const {
  return state_->programs.call(training_ ? "training" : "", inputs, [this](const Tensors& in) {
    // A model file leaves the mode to the program that runs it.
    const bool training = training_ && Trace::current()->model == nullptr;
    Tensors results = expand_op(*state_->layer, state_->attributes, in, state_,
                                [&](LayerContext& context) { serve_module(*state_, training, context); });
    for (const auto& [suffix, variable] : state_->variables) {
      if (state_->variables.size() > state_->used.size() && variable.has_value() && !contains(state_->used, suffix))
        refuse_suffix(*state_, suffix);
    }
    state_->called = true;
    return results;
  });
}

Tensor Module::operator()(const Tensors& inputs) const { return only(results(inputs), state_->name, "results"); }

Module Module::training(bool on) const {
  Module other = *this;
  other.training_ = on;
  return other;
}

Variable Module::variable(const std::string& suffix) const {
  if (state_->called && !contains(state_->used, suffix)) refuse_suffix(*state_, suffix);
  return variable_of(*state_, suffix);
}

Variables Module::variables() const {
  if (!state_->layer->parameters.empty() && !state_->called)
    bad_input("the module " + quote(state_->name),
              "its first call makes its variables; call it first, or use value_and_grad(f), which finds them");
  return collect(state_->used, [&](const std::string& suffix) { return variable(suffix); });
}

}  // namespace shardwright::eager
