#include <algorithm>
#include <atomic>
#include <set>

#include "arrays/safetensors.h"
#include "eager/trace.h"
#include "graph/layers/attribute.h"
#include "graph/optimizers/optimizer_choice.h"
#include "support/json.h"

namespace shardwright::eager {

std::string detail::VariableState::place() const { return "the variable " + quote(name); }

void detail::VariableState::check(const TensorType& other) const {
  if (other.sparse || (type && *type != other)) {
    bad_input(place(), "it holds {}, and cannot be assigned {}; reshape or cast the value, or make another variable",
              type ? describe(*type) : "dense values", describe(other));
  }
}

const Tensor& detail::VariableState::current() {
  if (value) return *value;
  if (!type) bad_input(place(), "it has no value yet; assign one first");
  Graph graph;
  const attributes::Random random{type->dims, initializer, Device::options().seed, stable_hash(name)};
  const Expr values = initializer.scale == 0 ? broadcast_to(scalar(graph, initializer.center), type->dims)
                                             : make_node(Op::Random, {scalar(graph, 0, DType::Int32)}, random);
  Device& device = Device::get();
  return value.emplace(on_device(*type, device.launch(*device.compile(graph, {{}, {values.id}}), {}).results[0]));
}

void declare(const Variable& variable, const Sizes& shape, const Initializer& initializer) {
  variable.internals()->type = {DType::Float32, fixed_dims(shape)};
  variable.internals()->initializer = initializer;
}

Variable counter(std::string name) {
  Variable variable(std::move(name));
  variable.internals()->type = type_of(variable.internals()->value.emplace(0));
  return variable;
}

void detail::Call::add(const Variable& variable) { key += fmt::format("v{},", variable.internals()->number); }

Variable::Variable(std::string name) : state_(std::make_shared<detail::VariableState>()) {
  static std::atomic<std::uint64_t> count = 0;
  state_->number = count++;
  state_->name = name.empty() ? fmt::format("variable_{}", state_->number) : std::move(name);
}

Variable::Variable(const Tensor& value, std::string name) : Variable(std::move(name)) {
  if (Trace::current() != nullptr && Trace::current()->runs_again())
    bad_input(state_->place(),
              "it is given its first value inside jit, where that would happen once or at every call; make it outside, "
              "or use Variable::declare");
  if (!value.internals()->buffer) {
    assign(value);
    return;
  }
  state_->type = type_of(value);
  state_->value = value;
}

Variable Variable::declare(std::string name, const Shape& shape, const Attrs& attributes) {
  Variable variable(std::move(name));
  const std::string place = variable.state_->place();
  if (std::ssize(shape) > kMostAxes || std::ranges::any_of(shape, [](int64_t size) { return size < 1; }) ||
      product(shape) > kMostElements)
    bad_input(place, "its shape is {}; give at most {} positive sizes, with at most 2^48 elements", format_shape(shape),
              kMostAxes);
  const std::shared_ptr<Json> keys = parse_json(AttrValue(attributes).json(), place);
  const Field field(*keys, place);
  field.allow_keys({"initializer", "frozen", "optimizer", "sharding"});
  eager::declare(
      variable, shape,
      read_initializer(field.or_default("initializer", usual_table_initializer(shape.empty() ? 1 : shape.back()))));
  variable.state_->learns = !is_frozen(field);
  variable.state_->is_table = shape.size() == 2;
  variable.state_->attributes = one_line(*keys);
  return variable;
}

const std::string& Variable::name() const { return state_->name; }

bool Variable::has_value() const {
  return state_->type || (Trace::current() != nullptr && Trace::current()->knows(*this));
}

Shape Variable::shape() const { return state_->type ? state_->type->shape() : read().shape(); }

Tensor Variable::read() const {
  return Trace::current() != nullptr ? Trace::current()->read(*this) : state_->current();
}

void Variable::assign(const Tensor& value) const {
  if (Trace::current() != nullptr) return Trace::current()->assign(*this, value);
  state_->check(type_of(value));
  if (!value.internals()->buffer) Trace::of(value);
  state_->type = type_of(value);
  state_->value = value;
}

void Variable::assign_add(const Tensor& change) const {
  if (Trace::current() != nullptr) return assign(read() + change);
  // The program serves a stand-in of the same type. One that named this variable would keep it alive for ever.
  thread_local std::map<TensorType, Variable> stand_ins;
  thread_local const detail::Programs kPrograms;
  const TensorType type = type_of(state_->current());
  const Variable& stand_in = stand_ins.try_emplace(type).first->second;
  stand_in.state_->type = type;
  stand_in.state_->name = name();
  const auto exchange = [&](const void* /*guard*/) { std::swap(stand_in.state_->value, state_->value); };
  exchange(this);
  const std::unique_ptr<const void, decltype(exchange)> guard(this, exchange);
  kPrograms.call(describe(type), {change}, [&](const Tensors& in) {
    stand_in.assign_add(in[0]);
    return Tensors{};
  });
}

void save_weights(const std::filesystem::path& file, const Variables& variables) {
  std::vector<SafetensorsWriter::Entry> entries;
  std::set<std::string> names = {"__metadata__", "__transforms__"};
  for (const Variable& variable : variables) {
    if (!names.insert(variable.name()).second)
      bad_input(variable.internals()->place(), "that name is taken in the file; give each variable its own");
    entries.push_back({variable.name(), type_of(variable.internals()->current()).dtype, variable.shape()});
  }
  SafetensorsWriter writer(file, entries, {});
  for (const Variable& variable : variables) download(variable.internals()->current(), writer.data(variable.name()));
  writer.commit();
}

}  // namespace shardwright::eager
