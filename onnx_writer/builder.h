// An ONNX graph while it is built.
//
// Equal nodes are made once. A file has only the nodes that its outputs need, in an order that follows from the
// outputs. So a node that goes unused costs nothing, and the order of the calls does not show in the file.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "graph/type.h"

namespace shardwright::onnx {

/// The type of a tensor's elements, with ONNX's numbers.
enum class Element { Float = 1, UInt8 = 2, Int32 = 6, Int64 = 7, Bool = 9, Bfloat16 = 16 };

Element element_of(DType dtype);
int64_t element_bytes(Element type);

using Sink = std::function<void(std::string_view bytes)>;

/// The content of an initializer, which need not be in memory.
struct Content {
  Element type;
  Sizes shape;
  std::function<void(const Sink&)> write;

  int64_t bytes() const { return product(shape) * element_bytes(type); }
};

class Builder;

struct Value {
  Builder* builder = nullptr;
  size_t id = 0;

  Element type() const;
};

using Values = std::vector<Value>;
using Settings = std::map<std::string, std::variant<int64_t, Sizes, std::string>>;

/// One value of the graph, and how it comes about.
struct Entry {
  enum class Kind { Given, Constant, Weight, Computed, FurtherResult };

  Kind kind;
  Element type;
  std::string op = {};
  std::vector<size_t> inputs = {};
  Settings settings = {};
  size_t results = 1;  ///< The others are the entries that follow.
  std::string label = {};
  std::optional<Content> content = {};
  /// Of a value that depends on a loop's parameters: the first of them.
  std::optional<size_t> loop = {};
  std::vector<size_t> body_inputs = {};
  std::vector<size_t> body_outputs = {};
};

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Names the nodes that are added from now on, and returns the name before. A runtime quotes it if a node fails.
  std::string set_label(std::string label);

  Value input(Element type) { return append({Entry::Kind::Given, type}); }
  Value constant(Element type, const Sizes& shape, const std::vector<double>& values);
  Value scalar(Element type, double value) { return constant(type, {}, {value}); }
  Value integers(const Sizes& values);
  /// Unlike a constant, it may go to the file of external data.
  Value weight(std::string name, Content content);

  Value add(const std::string& op, const Values& inputs, Element type, const Settings& settings = {});
  Values add_with_results(const std::string& op, const Values& inputs, const std::vector<Element>& types,
                          const Settings& settings = {});
  /// The same in a node that nothing shares, so that it can have a name of its own.
  Value copy(Value x) { return append_node({Entry::Kind::Computed, x.type(), "Identity", {x.id}}, {x.type()})[0]; }
  /// What `state` is after that many calls of `body`. Whatever the body computes without its arguments is computed
  /// once, before the loop. Loops do not nest.
  Values loop(Value rounds, const Values& state, const std::function<Values(Value round, const Values& state)>& body);

  const Entry& operator[](size_t id) const { return entries_[id]; }
  size_t size() const { return entries_.size(); }

 private:
  Value append(Entry entry);
  Value stored(Element type, const Sizes& shape, const std::string& bytes);
  Values append_node(Entry node, const std::vector<Element>& types);

  std::vector<Entry> entries_;
  std::map<std::string, Values> known_;
  std::string label_;
};

}  // namespace shardwright::onnx
