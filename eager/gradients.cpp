#include <set>

#include "eager/trace.h"
#include "graph/autodiff.h"

namespace shardwright::eager {
namespace {

/// The value, and then the gradients. Outside a trace they are one program, which is compiled once for each text.
ValueAndGrad traced(const std::function<Tensors(Trace&)>& body) {
  Tensors all;
  if (Trace::current() != nullptr) {
    if (Trace::current()->model != nullptr)
      bad_input("grad", "a model file has no gradients; give trace_model the loss instead");
    all = body(*Trace::current());
  } else {
    const Staged staged = [&] {
      Trace trace(Trace::Kind::Gradient);
      return trace.stage(body(trace));
    }();
    all = staged.run({});
  }
  return {all[0], {all.begin() + 1, all.end()}};
}

void expect_floats(const TensorType& type, std::string_view what) {
  if (type.dtype != DType::Float32)
    bad_input("grad", "{} is {}, and only floats have gradients; cast it", what, describe(type));
}

/// Nothing for a leaf that the value does not depend on.
std::vector<std::optional<NodeId>> differentiated(Trace& trace, const Tensor& value, const std::vector<NodeId>& leaves,
                                                  const std::optional<Tensor>& output_gradient) {
  const Expr result = trace.expr(value);
  expect_floats(result.type(), "the function's result");
  if (!output_gradient && value.size() != 1)
    bad_input("grad", "the function's result has the shape {}; reduce it to a scalar, or give an output gradient",
              to_string(result.dims()));
  const Expr seed = output_gradient ? to_float(trace.expr(*output_gradient)) : filled(result, 1);
  if (seed.dims() != result.dims()) {
    bad_input("grad", "the function's result has the shape {} and the output gradient {}; give them the same shape",
              to_string(result.dims()), to_string(seed.dims()));
  }
  return differentiate(trace.graph, {{result.id, seed.id}}, leaves);
}

/// An unused table's gradient has no rows, so that it costs nothing and changes nothing.
Tensor or_zero(Trace& trace, std::optional<NodeId> gradient, NodeId leaf, bool is_table) {
  Graph& graph = trace.graph;
  if (gradient || !is_table) return trace.wrap(gradient ? Expr{&graph, *gradient} : filled({&graph, leaf}, 0));
  TensorType type = graph[leaf].type;
  type.sparse = true;
  const Tensor no_id = trace.wrap(broadcast_to(scalar(graph, -1, DType::Int32), fixed_dims({1})));
  return sparse_tensor(type, no_id, trace.wrap(broadcast_to(scalar(graph, 0), fixed_dims({1, type.dims[1].size}))));
}

/// `chosen` are the variables to differentiate by. Without them, those are all that the watch sees, that the
/// value depends on, and that `f` does not assign.
ValueAndGrad by_variables(const std::function<Tensor()>& f, Trace::Watch watch, const Variables* chosen,
                          const std::optional<Tensor>& output_gradient) {
  Variables listed;
  ValueAndGrad found = traced([&](Trace& trace) {
    trace.watches.push_back(&watch);
    const auto stop_watching = [](Trace* watched) { watched->watches.pop_back(); };
    const std::unique_ptr<Trace, decltype(stop_watching)> guard(&trace, stop_watching);
    const Tensor value = f();
    const Variables variables = chosen != nullptr ? *chosen : watch.seen;
    std::vector<NodeId> leaves;
    for (const Variable& variable : variables) {
      expect_floats(type_of(trace.read(variable)), variable.internals()->place());
      leaves.push_back(watch.leaves.at(variable.internals()->number));
    }
    const std::vector<std::optional<NodeId>> gradients = differentiated(trace, value, leaves, output_gradient);
    Tensors all = {value};
    for (size_t i = 0; i < variables.size(); ++i) {
      detail::VariableState& state = *variables[i].internals();
      if (chosen == nullptr && (!gradients[i] || watch.assigned.contains(state.number))) continue;
      if (all.emplace_back(or_zero(trace, gradients[i], leaves[i], state.is_table)).is_sparse()) state.is_table = true;
      listed.push_back(variables[i]);
    }
    return all;
  });
  found.variables = std::move(listed);
  return found;
}

}  // namespace

ValueAndGrad value_and_grad(const std::function<Tensor(const Tensors&)>& f, const Tensors& arguments,
                            const std::optional<Tensor>& output_gradient) {
  return traced([&](Trace& trace) {
    Tensors own;
    std::vector<NodeId> leaves;
    for (const Tensor& argument : arguments) {
      expect_floats(type_of(argument), fmt::format("argument {}", own.size()));
      own.push_back(trace.wrap(trace.alias(trace.expr(argument))));
      leaves.push_back(own.back().internals()->node);
    }
    Tensors all = {f(own)};
    for (const std::optional<NodeId> gradient : differentiated(trace, all[0], leaves, output_gradient))
      all.push_back(or_zero(trace, gradient, leaves[all.size() - 1], false));
    return all;
  });
}

ValueAndGrad value_and_grad(const std::function<Tensor()>& f, const Variables& variables,
                            const std::optional<Tensor>& output_gradient) {
  std::set<std::uint64_t> numbers;
  for (const Variable& variable : variables) numbers.insert(variable.internals()->number);
  return by_variables(f, {[&](const Variable& variable) { return numbers.contains(variable.internals()->number); }},
                      &variables, output_gradient);
}

ValueAndGrad value_and_grad(const std::function<Tensor()>& f) {
  return by_variables(f, {[](const Variable& variable) { return variable.internals()->learns; }}, nullptr,
                      std::nullopt);
}

}  // namespace shardwright::eager
