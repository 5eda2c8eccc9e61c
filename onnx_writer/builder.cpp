#include "onnx_writer/builder.h"

#include <fmt/ranges.h>

#include <utility>

#include "support/fail.h"

namespace shardwright::onnx {
namespace {

template <typename T>
void append_bytes(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

std::vector<size_t> numbers_of(const Values& values) { return collect(values, &Value::id); }

}  // namespace

Element element_of(DType dtype) {
  if (dtype == DType::Bool) return Element::Bool;
  if (dtype == DType::Float32) return Element::Float;
  return dtype == DType::Int32 ? Element::Int32 : Element::Int64;
}

int64_t element_bytes(Element type) {
  if (type == Element::Bool || type == Element::UInt8) return 1;
  if (type == Element::Bfloat16) return 2;
  return type == Element::Int64 ? 8 : 4;
}

Element Value::type() const { return (*builder)[id].type; }

std::string Builder::set_label(std::string label) { return std::exchange(label_, std::move(label)); }

Value Builder::append(Entry entry) {
  entries_.push_back(std::move(entry));
  return {this, entries_.size() - 1};
}

Value Builder::stored(Element type, const Sizes& shape, const std::string& bytes) {
  Values& known = known_[fmt::format("{} {} {}", static_cast<int>(type), shape, bytes)];
  if (known.empty()) {
    const auto write = [bytes](const Sink& sink) { sink(bytes); };
    known = {append({.kind = Entry::Kind::Constant, .type = type, .content = Content{type, shape, write}})};
  }
  return known[0];
}

Value Builder::constant(Element type, const Sizes& shape, const std::vector<double>& values) {
  std::string bytes;
  for (const double value : values) {
    if (type == Element::Float) {
      append_bytes(bytes, static_cast<float>(value));
    } else {
      append_bytes(bytes, value >= 0x1p63 ? kInt64Max : static_cast<int64_t>(value));
      bytes.resize(bytes.size() - sizeof(int64_t) + element_bytes(type));
    }
  }
  return stored(type, shape, bytes);
}

Value Builder::integers(const Sizes& values) {
  std::string bytes;
  for (const int64_t value : values) append_bytes(bytes, value);
  return stored(Element::Int64, {std::ssize(values)}, bytes);
}

Value Builder::weight(std::string name, Content content) {
  const Element type = content.type;
  return append({.kind = Entry::Kind::Weight, .type = type, .label = std::move(name), .content = std::move(content)});
}

Values Builder::append_node(Entry node, const std::vector<Element>& types) {
  node.results = types.size();
  node.label = label_;
  for (const size_t input : node.inputs) {
    if (entries_[input].loop) node.loop = entries_[input].loop;
  }
  const std::optional<size_t> loop = node.loop;
  Values results = {append(std::move(node))};
  for (size_t i = 1; i < types.size(); ++i)
    results.push_back(
        append({.kind = Entry::Kind::FurtherResult, .type = types[i], .inputs = {results[0].id}, .loop = loop}));
  return results;
}

Value Builder::add(const std::string& op, const Values& inputs, Element type, const Settings& settings) {
  return add_with_results(op, inputs, {type}, settings)[0];
}

Values Builder::add_with_results(const std::string& op, const Values& inputs, const std::vector<Element>& types,
                                 const Settings& settings) {
  std::string key = fmt::format("{}{}", op, numbers_of(inputs));
  for (const auto& [name, setting] : settings)
    key += name + std::visit([](const auto& value) { return fmt::format("={};", value); }, setting);
  Values& known = known_[key];
  if (known.empty()) known = append_node({Entry::Kind::Computed, types[0], op, numbers_of(inputs), settings}, types);
  return known;
}

Values Builder::loop(Value rounds, const Values& state, const std::function<Values(Value, const Values&)>& body) {
  const size_t first = size();
  const auto parameter = [&](Element type) {
    return append({.kind = Entry::Kind::Given, .type = type, .loop = first});
  };
  const Value round = parameter(Element::Int64);
  const Value goes_on = parameter(Element::Bool);
  const std::vector<Element> types = collect(state, &Value::type);
  const Values before = collect(types, parameter);
  const Values after = body(round, before);

  Entry node{Entry::Kind::Computed, types[0], "Loop", {rounds.id, scalar(Element::Bool, 1).id}};
  node.body_inputs = {round.id, goes_on.id};
  node.body_outputs = {add("Identity", {goes_on}, Element::Bool).id};
  for (size_t i = 0; i < state.size(); ++i) {
    ensure(entries_[after[i].id].loop == first, "a loop's state does not depend on its rounds");
    node.inputs.push_back(state[i].id);
    node.body_inputs.push_back(before[i].id);
    node.body_outputs.push_back(after[i].id);
  }
  return append_node(std::move(node), types);
}

}  // namespace shardwright::onnx
