// The dataflow graph: typed primitives on global shapes, without control flow.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/initializer.h"
#include "graph/type.h"

namespace shardwright {

/// The primitives. Each has one entry in graph/ops/ and one lowering in parallel/.
enum class Op {
  // Made from nothing but their attributes, or given from outside.
  Argument,
  Table,
  Constant,
  Literal,
  Iota,
  Random,
  RandomBelow,
  StepCount,
  SampleCount,
  // Element by element, on operands of one shape.
  Add,
  Sub,
  Mul,
  Div,
  Pow,
  Maximum,
  Minimum,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Erfc,
  Floor,
  Relu,
  Sigmoid,
  Tanh,
  Sin,
  Cos,
  Softplus,
  Equal,
  Greater,
  GreaterEqual,
  Select,
  StopGradient,
  ByMode,
  Cast,
  // Moving elements about.
  Broadcast,
  Transpose,
  Reshape,
  Concat,
  Slice,
  Pick,
  Take,
  // Contractions. Over a batch dimension they see the real samples only.
  Put,
  ReduceSum,
  ReduceMax,
  Einsum,
  // Tables.
  Lookup,
  LookupGradient,
  LookupWeightGradient,
  MergeRows,
  RowSquares,
  // Tables, read whole.
  LiveRows,
  TopRows,
  CountRows,
  LogSumRows,
  LogSumGradient,
  // Sparse gradients in the open, where one device has the whole table.
  RowIds,
  RowValues,
  Ranks,
  SetRows,
};

enum class NodeId : std::int32_t {};

enum class Combiner { Sum, Mean, Sqrtn, Max };

/// How a lookup's entries, the last axis of its ids, go to its result.
enum class Pooling {
  None,      ///< Each entry has its own place.
  Bag,       ///< All are pooled into one.
  Fields,    ///< Each is pooled into the place that its field id names.
  Sequence,  ///< Real entries fill the places in order, and those left over are dropped.
};

/// A looked-up value is clamped, and rounded to the nearest of `buckets` evenly spaced levels. Halves go up.
struct Quantization {
  int64_t buckets;
  float lower;
  float upper;

  float spacing() const { return (upper - lower) / static_cast<float>(buckets - 1); }
  float levels_per_unit() const { return static_cast<float>(buckets - 1) / (upper - lower); }
  auto operator<=>(const Quantization&) const = default;
};

namespace attributes {

/// Argument, Table, Iota, Cast and Reshape: the type of the result.
struct Typed {
  TensorType type;
  bool implicit = false;  ///< Of a Cast: an op needed floats, and the user did not ask for them.
};
struct Constant {
  DType dtype;
  double value;
};
/// In row-major order.
struct Literal {
  TensorType type;
  std::vector<double> values;
};
/// The operand is an int32 step. At step 0, these are the initial values of a parameter of that name.
struct Random {
  Dims dims;
  Initializer distribution;
  std::uint64_t seed;
  std::uint64_t name_hash;
};
/// Take reads `axis`, which is `size` long, at the indices that are its second operand. Put adds into it.
/// An index that is out of range reads zero, and adds nothing.
struct Indexed {
  int64_t axis;
  int64_t size;
  bool takes_filler = false;  ///< A Put then adds the rows of the batch that follow its real samples too.
};
/// Dimension i of the operand becomes dimension `axes[i]` of the result.
struct Broadcast {
  Dims dims;
  Sizes axes;
};
/// Concat's one axis, the sorted axes of a reduction, or where Transpose puts each axis.
struct Axes {
  Sizes axes;
};
struct Slice {
  int64_t axis;
  int64_t start;
  int64_t stop;
};
/// Chooses positions on the last axis. They are distinct, and -1 gives zero.
struct Pick {
  Sizes positions;
};
/// A label for each dimension. Every label stands in at least two of the three lists.
struct Einsum {
  Sizes left;
  Sizes right;
  Sizes result;
};
/// The operands are the table, the ids, the weights if there are any, and for `Fields` the field ids.
struct Lookup {
  int64_t table = 0;
  Pooling pooling = Pooling::None;
  Combiner combiner = Combiner::Sum;
  int64_t places = 1;   ///< The number of fields, or a sequence's length.
  double max_norm = 0;  ///< 0 for none.
  bool weighted = false;
  std::optional<Quantization> quantization = {};
  /// Its ids serve the whole batch, and are only dealt out over it. So they count in the filler samples too.
  bool takes_filler = false;
  /// Otherwise its rows are only read, and no update counts them as looked up. It must then get no gradient.
  bool touches = true;
};
/// Of the ops that read a table whole. graph/ops/scans.cpp has their operands.
struct Scan {
  int64_t table = 0;
  std::optional<Quantization> quantization = {};
  int64_t rows = 0;  ///< The k of `TopRows`. For `LiveRows`, the fewest that the table may be cut down to.
};

}  // namespace attributes

using Attributes =
    std::variant<std::monostate, attributes::Typed, attributes::Constant, attributes::Literal, attributes::Random,
                 attributes::Indexed, attributes::Broadcast, attributes::Axes, attributes::Slice, attributes::Pick,
                 attributes::Einsum, attributes::Lookup, attributes::Scan>;

struct Node {
  Op op;
  std::vector<NodeId> inputs;
  Attributes attributes;
  TensorType type;
  std::string scope;  ///< The name of the user's node or parameter that this one serves.
  /// Stored plans number a scope's nodes by primitive. Those of a part, such as "padding.", are numbered apart.
  std::string_view part = {};

  template <typename T>
  const T& get() const {
    return std::get<T>(attributes);
  }
};

/// Nodes only ever refer to earlier ones, so their order is an order of evaluation.
class Graph {
 public:
  /// Applies the primitive's shape rule. A mismatch is a `BadInput` error, to which the caller adds the place.
  NodeId add(Op op, std::vector<NodeId> inputs, Attributes attributes = {});

  /// Names the nodes that are added from now on.
  void set_scope(std::string scope) { scope_ = std::move(scope); }
  /// The text must outlive the graph.
  void set_part(std::string_view part) { part_ = part; }

  /// A doubt is about something that can be computed but is hardly ever meant, such as adding [batch] to [batch, 1].
  /// It is an error, unless `doubts` is there to collect it.
  void doubt(std::string message);
  std::optional<std::vector<std::string>> doubts;

  /// The reference lasts until the next `add`.
  const Node& operator[](NodeId id) const { return nodes_[static_cast<size_t>(id)]; }
  size_t size() const { return nodes_.size(); }

  /// The nodes that `results` need, themselves included, in order.
  std::vector<NodeId> needed_for(const std::vector<NodeId>& results) const;

 private:
  std::vector<Node> nodes_;
  std::string scope_;
  std::string_view part_;
};

/// A value for each node of a graph.
template <typename T>
class NodeMap {
 public:
  NodeMap() = default;
  explicit NodeMap(const Graph& graph) : values_(graph.size()) {}

  decltype(auto) operator[](NodeId id) { return values_[static_cast<size_t>(id)]; }
  decltype(auto) operator[](NodeId id) const { return values_[static_cast<size_t>(id)]; }
  bool operator==(const NodeMap&) const = default;

 private:
  std::vector<T> values_;
};

}  // namespace shardwright
