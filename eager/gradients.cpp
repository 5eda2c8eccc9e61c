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

Tensors differentiated(Trace& trace, const Tensor& value, const std::vector<NodeId>& leaves,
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
  const std::vector<std::optional<NodeId>> gradients = differentiate(trace.graph, {{result.id, seed.id}}, leaves);
  Tensors all = {value};
  for (size_t i = 0; i < leaves.size(); ++i)
    all.push_back(trace.wrap(gradients[i] ? Expr{&trace.graph, *gradients[i]} : filled({&trace.graph, leaves[i]}, 0)));
  return all;
}

/// `chosen` are the variables to differentiate by. Without them, those are all that the watch sees.
ValueAndGrad by_variables(const std::function<Tensor()>& f, Trace::Watch watch, const Variables* chosen,
                          const std::optional<Tensor>& output_gradient) {
  ValueAndGrad found = traced([&](Trace& trace) {
    trace.watches.push_back(&watch);
    const auto stop_watching = [](Trace* watched) { watched->watches.pop_back(); };
    const std::unique_ptr<Trace, decltype(stop_watching)> guard(&trace, stop_watching);
    const Tensor value = f();
    std::vector<NodeId> leaves;
    for (const Variable& variable : chosen != nullptr ? *chosen : Variables(watch.seen)) {
      expect_floats(type_of(trace.read(variable)), variable.internals()->place());
      leaves.push_back(watch.leaves.at(variable.internals()->number));
    }
    return differentiated(trace, value, leaves, output_gradient);
  });
  found.variables = chosen != nullptr ? *chosen : watch.seen;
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
    return differentiated(trace, f(own), leaves, output_gradient);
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
