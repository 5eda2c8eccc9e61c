#include "eager/trace.h"

#include <algorithm>
#include <atomic>

#include "graph/reference/evaluate.h"

namespace shardwright::eager {
namespace {

Trace*& current_trace() {
  thread_local Trace* trace = nullptr;
  return trace;
}

std::uint64_t next_trace_number() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

[[noreturn]] void refuse_stray() {
  bad_input("",
            "a tensor was made inside jit, grad or trace_model, and is used outside it; return it from the function, "
            "or assign it to a variable");
}

PJRT_Buffer* buffer_of(const Tensor& tensor) {
  if (tensor.internals()->buffer == nullptr) refuse_stray();
  return static_cast<PJRT_Buffer*>(tensor.internals()->buffer.get());
}

/// A variable's buffer can be used up only if nothing else refers to it.
void make_sole_owner(const Variable& variable) {
  const Tensor& value = variable.internals()->current();
  if (value.internals().use_count() > 1) variable.internals()->value = identity(value);
}

}  // namespace

Tensors dense_parts(const Tensors& tensors) {
  Tensors parts;
  for (const Tensor& tensor : tensors) {
    const Tensors& own = tensor.internals()->parts;
    if (own.empty()) parts.push_back(tensor);
    parts.insert(parts.end(), own.begin(), own.end());
  }
  return parts;
}

const Tensor& Staged::value_of(const Source& source, const Tensors& arguments) {
  if (const auto* number = std::get_if<size_t>(&source)) return arguments[*number];
  if (const auto* constant = std::get_if<Tensor>(&source)) return *constant;
  return std::get<Variable>(source).internals()->current();
}

void Staged::check_conversions(const Tensors& arguments) const {
  const auto tensor_at = [&](NodeId leaf) -> const Tensor& {
    return value_of(sources_[std::ranges::lower_bound(leaves_, leaf) - leaves_.begin()], arguments);
  };
  const auto values = [&](NodeId leaf) { return tensor_at(leaf).values<double>(); };
  const auto largest = [&](NodeId leaf) {
    const std::optional<double> known = tensor_at(leaf).internals()->largest;
    return known ? *known : largest_magnitude(values(leaf));
  };
  if (const auto fault = conversions_.find({.largest = largest, .values = values})) bad_input("", "{}", fault->message);
}

Tensors Staged::run(const Tensors& arguments) const {
  if (!kernel_) return {};
  if (!conversions_.empty()) check_conversions(arguments);
  const size_t first_written = dense_types_.size() - written_.size();
  for (size_t i = 0; i < written_.size(); ++i) written_[i].internals()->check(dense_types_[first_written + i]);
  for (const Variable& variable : used_up_) make_sole_owner(variable);

  const auto buffers = collect(sources_, [&](const Source& source) { return buffer_of(value_of(source, arguments)); });
  Launched launched = Device::get().launch(*kernel_, buffers);

  size_t next = 0;
  const auto take_next = [&] {
    ++next;
    return on_device(dense_types_[next - 1], std::move(launched.results[next - 1]));
  };
  Tensors results;
  for (const TensorType& type : types_) {
    Tensor first = take_next();
    results.push_back(type.sparse ? sparse_tensor(type, std::move(first), take_next()) : std::move(first));
  }
  for (const Variable& variable : written_) {
    variable.internals()->type = dense_types_[next];
    variable.internals()->value = take_next();
  }
  if (launched.out_of_range > 0) {
    bad_input("",
              "{} or field id{} out of range{}; an id lies from -1 to its table's rows - 1, so correct them, or "
              "configure allow_out_of_range",
              counted(launched.out_of_range, "id"), launched.out_of_range == 1 ? " is" : "s are",
              written_.empty() ? "" : ", and counted as padding in what was assigned");
  }
  return results;
}

Trace::Trace(Kind kind) : kind_(kind), number_(next_trace_number()) {
  if (current_trace() != nullptr)
    bad_input("trace_model", "it is called inside jit, grad or itself; call it outside them");
  current_trace() = this;
}

Trace::~Trace() { current_trace() = nullptr; }

Trace* Trace::current() { return current_trace(); }

Trace& Trace::of(const Tensor& tensor) {
  if (current() == nullptr || current()->number_ != tensor.internals()->trace) refuse_stray();
  return *current();
}

Expr Trace::leaf(const TensorType& type, Staged::Source source) {
  const Expr made = shardwright::argument(graph, type);
  sources_.emplace(made.id, std::move(source));
  return made;
}

Tensor Trace::argument(const Tensor& like) {
  if (!like.is_sparse()) return wrap(leaf(type_of(like), arguments_++));
  Tensor ids = argument(like.ids());
  return sparse_tensor(type_of(like), std::move(ids), argument(like.rows()));
}

Tensor Trace::wrap(Expr value) {
  if (!value.type().sparse)
    return Tensor(std::make_shared<detail::TensorState>(
        detail::TensorState{.type = value.type(), .trace = number_, .node = value.id}));
  Tensor ids = wrap(make_node(Op::RowIds, {value}));
  return sparse_tensor(value.type(), std::move(ids), wrap(make_node(Op::RowValues, {value})));
}

Expr Trace::expr(const Tensor& tensor) {
  const detail::TensorState& state = *tensor.internals();
  if (tensor.is_sparse())
    bad_input("", "a tensor of {} is a sparse gradient; use its ids() and rows(), or dense() for the whole table",
              to_string(state.type.dims));
  if (state.buffer == nullptr) return {&of(tensor).graph, state.node};
  if (!constants_.contains(&state)) constants_[&state] = leaf(state.type, tensor).id;
  return {&graph, constants_[&state]};
}

Expr Trace::alias(Expr value) { return make_node(Op::Reshape, {value}, attributes::Typed{value.type()}); }

Tensor Trace::read(const Variable& variable) {
  const detail::VariableState& state = *variable.internals();
  if (!knows(variable)) {
    if (!state.type) bad_input(state.place(), "it has no value yet; assign one first");
    const Expr before = leaf(*state.type, variable);
    const Tensor value = wrap(before);
    if (model != nullptr) value.internals()->variable = variable.internals();
    slots_.emplace(state.number, Slot{variable, value, before.id});
  }
  Tensor& value = slots_.at(state.number).value;
  for (Watch* watch : watches) {
    if (watch->leaves.contains(state.number) || value.type() != Type::Float32 || !watch->wants(variable)) continue;
    value = wrap(alias(expr(value)));
    watch->leaves[state.number] = value.internals()->node;
    watch->seen.push_back(variable);
  }
  return value;
}

void Trace::assign(const Variable& variable, const Tensor& value) {
  const detail::VariableState& state = *variable.internals();
  if (model != nullptr)
    bad_input(state.place(), "a model cannot assign to it; leave its updates to the model's optimizer");
  const Tensor traced = wrap(expr(value));
  // A gradient is by the value that the variable had before.
  if (state.type || knows(variable)) {
    const detail::VariableState so_far{.name = state.name, .type = type_of(read(variable))};
    so_far.check(type_of(value));
  }
  Slot& slot = slots_.try_emplace(state.number, Slot{variable, traced}).first->second;
  slot.value = traced;
  slot.written = true;
  for (Watch* watch : watches) watch->assigned.insert(state.number);
}

Tensor Trace::evaluate(const Tensor& tensor) {
  if (kind_ != Kind::Gradient) {
    bad_input("",
              "a tensor has no values while jit or trace_model traces it; use select instead of a branch, or return it "
              "from the function");
  }
  return stage({tensor}, false).run({})[0];
}

Staged Trace::stage(const Tensors& results, bool assigns) {
  Staged staged;
  KernelSpec spec;
  for (const Tensor& result : results) staged.types_.push_back(type_of(result));
  for (const Tensor& part : dense_parts(results)) spec.results.push_back(expr(part).id);
  std::map<NodeId, size_t> successors;
  for (const auto& [number, slot] : slots_) {
    if (!slot.written || !assigns) continue;
    if (slot.before) successors[*slot.before] = spec.results.size();
    spec.results.push_back(slot.value.internals()->node);
    staged.written_.push_back(slot.variable);
  }
  if (spec.results.empty()) return staged;
  for (const NodeId id : spec.results) staged.dense_types_.push_back(graph[id].type);

  for (const NodeId id : graph.needed_for(spec.results)) {
    if (graph[id].op != Op::Argument) continue;
    if (successors.contains(id) && graph[id].type.elements() > 0) {
      spec.in_place.emplace_back(spec.arguments.size(), successors[id]);
      staged.used_up_.push_back(std::get<Variable>(sources_.at(id)));
    }
    spec.arguments.push_back(id);
    staged.sources_.push_back(sources_.at(id));
  }
  staged.leaves_ = spec.arguments;
  staged.conversions_ = ConversionCheck(graph, spec.results, spec.arguments);
  staged.kernel_ = Device::get().compile(graph, spec);
  return staged;
}

struct detail::Programs::State {
  std::mutex mutex;
  std::unordered_map<std::string, std::shared_ptr<const Staged>> known;
};

detail::Programs::Programs() : state_(std::make_shared<State>()) {}

Tensors detail::Programs::call(std::string key, const Tensors& arguments,
                               const std::function<Tensors(const Tensors&)>& body) const {
  if (Trace::current() != nullptr) return body(arguments);

  const auto add_type = [&](const TensorType& type) {
    key += {'|', static_cast<char>(type.dtype), static_cast<char>(type.rank()), type.sparse ? 's' : 'd'};
    for (const Dim& dim : type.dims) key.append(reinterpret_cast<const char*>(&dim.size), sizeof(dim.size));
  };
  bool any_sparse = false;
  for (const Tensor& argument : arguments) {
    add_type(type_of(argument));
    for (const Tensor& part : argument.internals()->parts) add_type(type_of(part));
    any_sparse = any_sparse || argument.is_sparse();
  }

  std::unique_lock lock(state_->mutex);
  const auto found = state_->known.find(key);
  std::shared_ptr<const Staged> staged = found == state_->known.end() ? nullptr : found->second;
  lock.unlock();
  if (!staged) {
    Trace trace(Trace::Kind::Function);
    const Tensors traced = collect(arguments, [&](const Tensor& argument) { return trace.argument(argument); });
    staged = std::make_shared<const Staged>(trace.stage(body(traced)));
    const std::scoped_lock again(state_->mutex);
    if (state_->known.size() == kMostCached) state_->known.clear();
    state_->known[std::move(key)] = staged;
  }
  return any_sparse ? staged->run(dense_parts(arguments)) : staged->run(arguments);
}

}  // namespace shardwright::eager
