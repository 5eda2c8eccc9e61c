// Evaluating a graph on the host, plainly and in double precision. It shares no code with the back end.
#pragma once

#include <optional>
#include <vector>

#include <map>
#include "graph/graph.h"

namespace shardwright {

/// A tensor in row-major order, whatever its dtype. A sparse one has a row of `values` for each of `ids`.
struct Array {
  std::vector<double> values;
  Sizes ids = {};
};

/// When a graph is evaluated.
struct Moment {
  int64_t samples = 0;  ///< The real ones, which come first in the batch.
  int64_t steps_done = 0;
  bool training = false;
  bool bfloat16_matmuls = false;
  bool bfloat16_activations = false;
};

class Evaluation {
 public:
  explicit Evaluation(const Graph& graph, Moment moment = {}) : graph_(graph), moment_(moment), values_(graph) {}

  void bind(NodeId leaf, Array value) { values_[leaf] = std::move(value); }
  /// For a lookup in a keyed table: the row of each of its keys, which a double could not hold.
  void bind_rows(const Node& lookup, Array rows) { rows_[&lookup] = std::move(rows); }
  const Array& ids_of(const Node& lookup) const {
    return rows_.contains(&lookup) ? rows_.at(&lookup) : (*this)[lookup.inputs[1]];
  }
  /// Computes `results` and all that they need.
  void compute(const std::vector<NodeId>& results);

  const Array& operator[](NodeId id) const { return values_[id].value(); }
  const Graph& graph() const { return graph_; }
  const Moment& moment() const { return moment_; }
  int64_t samples() const { return moment_.samples; }

 private:
  const Graph& graph_;
  Moment moment_;
  NodeMap<std::optional<Array>> values_;
  std::map<const Node*, Array> rows_;
};

/// The least of the `gaps` that are not 0, relative to the largest of the `values` that they lie between.
double nearest_gap(const std::vector<double>& gaps, const std::vector<double>& values);

/// The largest absolute value that is finite.
double largest_magnitude(const std::vector<double>& values);

/// For each element of `shape`, its offset in a row-major tensor that has only `axes`, in that order.
///
/// For the shape [2, 3], the axes {1} give 0 1 2 0 1 2, and {1, 0} give 0 2 4 1 3 5.
Sizes offsets_along(const Sizes& shape, const Sizes& axes);

}  // namespace shardwright
