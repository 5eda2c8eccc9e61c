// Training with eager tensors: variables, layers, gradients, `jit`, optimizers, and tracing a model file.
//
// Each class here is a handle: its copies stand for the same thing. One thread uses a variable at a time.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <tuple>

#include "shardwright/tensor.h"

namespace shardwright::eager {

namespace detail {
struct VariableState;
struct ModuleState;
struct OptimizerState;
}  // namespace detail

/// A tensor that can be replaced. Its first value fixes its type and shape.
class Variable {
 public:
  /// Without a value, until one is assigned.
  explicit Variable(std::string name = "");
  /// Not inside `jit`, whose function does not run at each call.
  explicit Variable(const Tensor& value, std::string name = "");
  /// A float variable whose values are made on the device when they are first needed: those that a model's table of
  /// that name would get. It takes a table's `initializer` and `frozen`, and for `trace_model` its `optimizer` and
  /// `sharding`.
  static Variable declare(std::string name, const Shape& shape, const Attrs& attributes = {});

  const std::string& name() const;
  bool has_value() const;
  Shape shape() const;

  /// A snapshot, which copies nothing. While one is alive, the next update copies the variable; otherwise updates by
  /// `jit`, `assign_add` and optimizers are in place.
  Tensor read() const;
  operator Tensor() const { return read(); }
  void assign(const Tensor& value) const;
  void assign_add(const Tensor& change) const;

  /// For Shardwright's own use.
  explicit Variable(std::shared_ptr<detail::VariableState> state) : state_(std::move(state)) {}
  const std::shared_ptr<detail::VariableState>& internals() const { return state_; }

 private:
  std::shared_ptr<detail::VariableState> state_;
};

using Variables = std::vector<Variable>;

/// An op with its parameters, as a node of a model file: `Module top("top", "mlp", {{"widths", {64, 1}}})`.
/// The first call makes them, with the names and initial values that the model would give them.
class Module {
 public:
  Module(std::string name, std::string_view op, const Attrs& attributes = {});

  Tensor operator()(const Tensors& inputs) const;
  Tensor operator()(const Tensor& input) const { return (*this)(Tensors{input}); }
  Tensor operator()(std::initializer_list<Tensor> inputs) const { return (*this)(Tensors(inputs)); }
  Tensors results(const Tensors& inputs) const;
  /// The same module, whose calls drop out, and use and record batch statistics.
  Module training(bool on = true) const;

  /// `NAME.suffix`. It may be assigned before the first call.
  Variable variable(const std::string& suffix) const;
  /// All of them, running statistics included, once it has been called.
  Variables variables() const;

 private:
  std::shared_ptr<detail::ModuleState> state_;
  bool training_ = false;
};

struct ValueAndGrad {
  Tensor value;
  /// In the order of the arguments or variables. One that is only looked up in is sparse, and one that is unused zero.
  Tensors gradients;
  Variables variables;
};

/// Calls `f` once, and differentiates it. Its result has one element, or else needs the gradient that flows into it.
/// Inside `f`, they give second derivatives.
ValueAndGrad value_and_grad(const std::function<Tensor(const Tensors&)>& f, const Tensors& arguments,
                            const std::optional<Tensor>& output_gradient = {});
ValueAndGrad value_and_grad(const std::function<Tensor()>& f, const Variables& variables,
                            const std::optional<Tensor>& output_gradient = {});
/// For every float variable that the result depends on, unless it is frozen, a running statistic, or assigned in `f`.
ValueAndGrad value_and_grad(const std::function<Tensor()>& f);

inline Tensors grad(const std::function<Tensor(const Tensors&)>& f, const Tensors& arguments,
                    const std::optional<Tensor>& output_gradient = {}) {
  return value_and_grad(f, arguments, output_gradient).gradients;
}
inline Tensors grad(const std::function<Tensor()>& f, const Variables& variables,
                    const std::optional<Tensor>& output_gradient = {}) {
  return value_and_grad(f, variables, output_gradient).gradients;
}

/// An optimizer of a model file: `Optimizer adam({{"type", "adam"}, {"learning_rate", 0.1}})`.
class Optimizer {
 public:
  explicit Optimizer(const Attrs& attributes);

  /// One step, as one program. Frozen variables and running statistics are left as they are. A sparse gradient changes
  /// only its rows, as in a table. `rate` is the learning rate, where that is an input.
  void apply(const Variables& variables, const Tensors& gradients, const std::optional<Tensor>& rate = {}) const;
  void apply(const std::same_as<ValueAndGrad> auto& found, const std::optional<Tensor>& rate = {}) const {
    apply(found.variables, found.gradients, rate);
  }

  /// Such as `NAME/m` and `NAME/v`, from the variable's first step on.
  Variables slots(const Variable& variable) const;
  /// The number of finished steps, as an int32.
  Variable steps() const;

 private:
  std::shared_ptr<detail::OptimizerState> state_;
};

namespace detail {

/// Traces and compiles a function once for each key and set of argument types.
class Programs {
 public:
  Programs();
  Tensors call(std::string key, const Tensors& arguments, const std::function<Tensors(const Tensors&)>& body) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Sorts a call's arguments into those that are traced, and a key for those that are fixed.
struct Call {
  Tensors tensors;
  std::string key;

  void add(const Tensor& tensor) {
    tensors.push_back(tensor);
    key += 't';
  }
  void add(const Variable& variable);
  void add(const std::string& text) { key += 's' + std::to_string(text.size()) + ':' + text; }
  template <typename T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void add(T value) {
    static_assert(sizeof(T) <= 8);
    key += std::is_floating_point_v<T> ? 'f' : (std::is_signed_v<T> ? 'i' : 'u');
    add(std::string(reinterpret_cast<const char*>(&value), sizeof(T)));
  }
  template <typename T>
  void add(const std::vector<T>& list) {
    key += '[';
    for (const T& item : list) add(item);
    key += ']';
  }
};

/// The argument, with the next traced tensors in place of its own.
template <typename T>
auto traced(const T& argument, Tensors::const_iterator& next) {
  if constexpr (std::same_as<T, Tensor>) {
    return *next++;
  } else if constexpr (requires { requires std::same_as<T, std::vector<typename T::value_type>>; }) {
    T list;
    for (const typename T::value_type& item : argument) list.push_back(traced(item, next));
    return list;
  } else {
    return argument;
  }
}

}  // namespace detail

template <typename Function>
class Jitted {
 public:
  explicit Jitted(Function function) : function_(std::move(function)) {}

  template <typename... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = std::invoke_result_t<const Function&, const Arguments&...>;
    detail::Call call;
    (call.add(arguments), ...);
    Tensors results = programs_.call(std::move(call.key), call.tensors, [&](const Tensors& tensors) -> Tensors {
      [[maybe_unused]] auto next = tensors.begin();
      const std::tuple<decltype(detail::traced(arguments, next))...> bound{detail::traced(arguments, next)...};
      if constexpr (std::is_void_v<Result>) {
        std::apply(function_, bound);
        return {};
      } else {
        return {std::apply(function_, bound)};
      }
    });
    if constexpr (std::same_as<Result, Tensors>) {
      return results;
    } else if constexpr (!std::is_void_v<Result>) {
      return Tensor(results[0]);
    }
  }

 private:
  Function function_;
  detail::Programs programs_;
};

/// Runs `function` as one program. It returns a `Tensor`, `Tensors` or nothing.
///
/// Arguments that are tensors, or vectors of them, are traced. Variables, numbers, strings and vectors of those are
/// fixed: the function is traced again for each new one, as for each new shape. Tensors that it captures are constants.
/// Variables are read and assigned at each call.
template <typename Function>
Jitted<Function> jit(Function function) {
  return Jitted<Function>(std::move(function));
}

/// Inside `trace_model`: one of the model's inputs. Its shape starts with `kBatch`.
Tensor input(const std::string& name, Type type, const Shape& shape, const Attrs& attributes = {});

struct ModelResults {
  std::optional<Tensor> loss = {};
  std::vector<std::pair<std::string, Tensor>> outputs = {};
};

/// The text of a model file for what `build` computes, which `compile` takes. Nothing is run.
///
/// `settings` are the file's other keys, such as `batch` and `optimizer`. Modules become nodes, variables that are
/// looked up in become tables, and other variables parameters. Their values are no part of a model: see `save_weights`.
std::string trace_model(const Attrs& settings, const std::function<ModelResults()>& build);

/// A .safetensors file of the variables by name, which `train` and `predict` start from.
void save_weights(const std::filesystem::path& file, const Variables& variables);

}  // namespace shardwright::eager
