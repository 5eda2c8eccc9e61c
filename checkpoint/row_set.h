// Tensors of which a file has only some rows. One form serves keyed tables, rows that were never touched, and deltas.
#pragma once

#include "kernels/initial_rows.h"

namespace shardwright {

/// Of a file or an index with row sets or a parent. Those without either, or rounded tables, stay in format 1.
inline constexpr int64_t kRowSetFormat = 2;

/// Row i of each member belongs to the key `keys[i]`, in any order. The other rows are those of the parent checkpoint,
/// or else initial values. Arrays without any row are left out.
struct RowSet {
  struct Member {
    std::string name;
    std::string dtype;
    Sizes row_shape;
    std::optional<InitialRows> initial = {};  ///< If so, it lies over no parent.

    Sizes shape_with(int64_t rows) const {
      Sizes shape = row_shape;
      shape.insert(shape.begin(), rows);
      return shape;
    }
  };

  /// The name of the `keys` of a table that has `rows`.
  static std::string ids_of(const std::string& table) { return table + "/__rows__"; }

  std::string keys;
  std::vector<Member> members = {};
  /// If so, the keys are numbers of rows. If not, whole tensors have a row for each key, in ascending order.
  std::optional<int64_t> rows = {};
  std::string removed = {};  ///< The tensor of the parent's keys that are gone.
};

Json row_sets_json(const std::vector<RowSet>& sets);
std::vector<RowSet> read_row_sets(const Field& list);

}  // namespace shardwright
