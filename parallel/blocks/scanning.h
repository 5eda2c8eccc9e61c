// Scoring all the rows of a table against queries, a block of each at a time. [queries, rows] never exists.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "parallel/ir/builder.h"

namespace shardwright {

inline constexpr int64_t kQueriesOfAnAcceleratorBlock = 1024;

struct RowBlock {
  Value start;      ///< Its first row in the cell,
  Value valid;      ///< and how many from there on are live.
  Value numbers;    ///< [rows]: those of the cell's `read`, and then `kNoRow`.
  Value rows = {};  ///< [rows, width]. Those that are not valid may hold anything.
};

/// The rows of a table that one device has. Row r of them has the id `first_id + r * step`.
struct ScannedCell {
  Value first, stop;  ///< Of its live rows.
  int64_t most_rows;
  Value first_id;
  int64_t step;
  Value first_number;                        ///< By which `read` knows its row 0.
  std::function<Value(Value numbers)> read;  ///< As floats.

  /// A loop that carries `state`. The body reads the block's rows itself.
  Values for_each_block(int64_t size, const Values& state,
                        const std::function<Values(RowBlock, const Values&)>& body) const;
};

/// Of a block, for a cell of that size. A `top_k` needs a few times its k.
int64_t rows_of_a_block(const Dialect& dialect, int64_t most_rows, int64_t k = 0);

/// One node of graph/ops/scans.cpp. The queries go to the rows' owners, which put those that count first and stop
/// there.
class Scan {
 public:
  /// `operands` are this device's parts of the node's, except for the table. `real` says which queries belong to real
  /// samples. The rows are spread over `mesh_axes`, and without any each device has them all.
  Scan(const Node& node, const Values& operands, Value real, std::vector<ScannedCell> cells, Sizes mesh_axes,
       Precision precision);

  /// A row for each of this device's queries.
  Value result() const { return result_; }
  const std::vector<ScannedCell>& cells() const { return cells_; }

  // Of a `LogSumRows`.
  /// Returns the sum of the magnitudes of the terms that this device's queries add to the table's gradient.
  Value take_cotangent(Value cotangent);
  /// Adds the block's gradient to `total`. Without `mesh_axes`, it has only the terms of this device's queries.
  Value add_gradient(Value total, const RowBlock& block) const;

 private:
  /// Gets some queries' scores, with -inf for rows that are not valid, and a way to cut those queries out of an array.
  using Cut = std::function<Value(Value)>;
  using Visit = std::function<Values(Value scores, const Cut& cut, const Values& state)>;

  /// From a row for each of this device's queries to one for each that it serves, and back to one for each of all
  /// devices' queries, with `fill` for those that do not count.
  Value served(Value own) const;
  Value in_place(Value rows, double fill) const;
  /// With `by_query`, `state` has a row for each query, and `visit` sees only its own.
  Values for_each_query(const RowBlock& block, const Values& state, bool by_query, const Visit& visit) const;
  /// A block's work on `state`, as that loop or as a kernel, which takes `more` after the block and the queries.
  Values work_on(const RowBlock& block, const Values& state, bool by_query, const Visit& visit, std::string_view kernel,
                 const Values& more, int64_t step = 1) const;
  Value valid_rows(const RowBlock& block) const;

  Value top_rows(int64_t k, std::optional<Value> left_out) const;
  Value count_rows(Value left_out, Value thresholds) const;
  Value log_sums();

  Builder& builder_;
  std::vector<ScannedCell> cells_;
  Sizes mesh_axes_;
  Precision precision_;
  Value own_queries_;
  Value own_counts_;  ///< [own queries, 1]
  Value counts_;      ///< For the queries of all devices: whether each counts,
  Value places_;      ///< and then its place among those that are served.
  Value order_;       ///< The inverse of that.
  Value count_;
  int64_t at_once_;
  Value queries_;
  Value result_;
  Value log_sums_, gains_;  ///< As served.
};

}  // namespace shardwright
