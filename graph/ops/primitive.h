// The op table: all that is known about a primitive, in one entry.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/expr.h"
#include "graph/reference/evaluate.h"

namespace shardwright {

/// How a node's dimensions hang together, as in an einsum. A matmul is (i, k), (k, j) -> (i, j).
///
/// A factor may be split over devices: each then computes its part from its parts of the operands. A factor that the
/// result lacks is reduced over, so splitting it leaves a partial result on each device.
struct Factors {
  static constexpr int64_t kWhole = -1;  ///< Stands for a dimension that must not be split.

  std::vector<Sizes> operands;
  Sizes result;
};

/// The file of graph/ops/ that has a primitive. Those that work on tables come last.
enum class OpFamily { Leaf, Elementwise, Movement, Indexing, Contraction, Lookup, Scan, Rows };

struct Primitive {
  Op op;
  std::string_view name;
  /// The shape rule.
  std::function<TensorType(const Graph&, const Node&)> infer;
  std::function<Factors(const Graph&, const Node&)> factors;
  /// f(a₁ + a₂, b₁ + b₂) = f(a₁, b₁) + f(a₂, b₂), so that pending sums can pass through.
  bool linear = false;
  /// The cotangent of each input, given the result's. Empty where the op has no gradient; nullopt for an input that has
  /// none.
  std::function<std::vector<std::optional<Expr>>(Expr result, Expr cotangent)> gradient;
  /// The plain meaning of the op, for the reference evaluator.
  std::function<Array(const Evaluation&, const Node&)> evaluate;
  /// For an op whose gradient jumps: the nearest that its operands came to such a point without being on it, relative
  /// to their size. Rounding can carry them across.
  std::function<double(const Evaluation&, const Node&)> nearest_kink = {};
  OpFamily family = {};  ///< The table fills it in.
};

using Cotangents = std::vector<std::optional<Expr>>;

const std::vector<Primitive>& primitives();
const Primitive& primitive(Op op);
inline Factors factors_of(const Graph& graph, const Node& node) { return primitive(node.op).factors(graph, node); }
inline OpFamily family_of(Op op) { return primitive(op).family; }
/// Whether it reads a table, or works on a table's sparse gradient.
inline bool is_table_op(Op op) { return family_of(op) >= OpFamily::Lookup; }

// The families.
std::vector<Primitive> leaf_primitives();
std::vector<Primitive> elementwise_primitives();
std::vector<Primitive> movement_primitives();
std::vector<Primitive> indexing_primitives();
std::vector<Primitive> contraction_primitives();
std::vector<Primitive> lookup_primitives();
std::vector<Primitive> scan_primitives();
std::vector<Primitive> row_primitives();

// Rules that several families share.

/// The type that the node's `Typed` attribute gives.
TensorType declared_type(const Graph& graph, const Node& node);
/// The operand, with `fill` wherever one of `axes` is a batch dimension and has run past the real samples.
std::vector<double> real_samples(const Evaluation& evaluation, NodeId operand, const Sizes& axes, double fill);
/// Nothing can be split.
Factors whole_factors(const Graph& graph, const Node& node);
/// Only the samples can be split. How the table is spread over devices is its placement, not a factor.
Factors sample_factors(const Graph& graph, const Node& node);
/// Dimension i of every operand goes with dimension i of the result.
Factors aligned_factors(const Graph& graph, const Node& node);

}  // namespace shardwright
