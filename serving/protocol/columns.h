// From a request's tensors, which are raw columns, to a model's inputs.
#pragma once

#include "data/transforms/encoder.h"
#include "serving/protocol/request.h"

namespace shardwright::serving {

/// The most values in one row of a column, and the most bytes in one text.
inline constexpr int64_t kLongestCell = 1 << 20;

/// A column, as the model's metadata lists it. Other types and shapes are taken too.
struct ServedColumn {
  std::string name;
  std::string datatype;
  Sizes shape;  ///< Of one row.
  bool holds_lists = false;
  bool is_plain = true;  ///< All inputs that read it take its numbers as numbers.
};

/// The model and what was learned must outlive it. Threads may share it.
class RequestColumns {
 public:
  /// It fills batches like `shape`.
  RequestColumns(const Model& model, const Learned& learned, const Batch& shape, bool allow_out_of_range,
                 int64_t most_rows);

  const std::vector<ServedColumn>& all() const { return columns_; }

  // Faults are `Refusal`s or `Error`s, which name the column and the row.
  /// Tensors that the model does not read are ignored. Its texts point into the request's body.
  Chunk decode(const InferRequest& request) const;
  Batch encode(Chunk& chunk) const;

 private:
  void describe(const Source& source, int64_t input, bool is_crossed);
  /// Returns its rows too.
  std::pair<Column, int64_t> decode_column(size_t number, const InferRequest& request, const ColumnNames& names,
                                           Unescaped& room) const;
  void check_size(const RequestTensor& tensor, int64_t rows, int64_t longest_row) const;
  void shape_rows(size_t number, const RequestTensor& tensor, Column& column) const;

  std::vector<NodeId> nodes_;
  bool allow_out_of_range_;
  int64_t most_rows_;
  Spelling spelling_;
  Dataset data_;
  std::optional<Encoder> encoder_;
  std::vector<ServedColumn> columns_;  ///< As the dataset wants them.
};

}  // namespace shardwright::serving
