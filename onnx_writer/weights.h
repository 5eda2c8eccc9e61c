// The weights of an export as initializers, and the reading of a table's rows.
#pragma once

#include "arrays/safetensors.h"
#include "graph/model.h"
#include "kernels/initial_rows.h"
#include "onnx_writer/formulas.h"

namespace shardwright::onnx {

/// The file must outlive the writing of the graph.
Value dense_weight(Builder& builder, const SafetensorsFile& file, const Parameter& parameter);

/// A table stays in its stored precision, and only the rows that are read are decoded.
///
/// Each of its initializers starts with a row of zeros, which padding reads. So row i of the table is row i + 1 there.
class StoredTable {
 public:
  StoredTable(Builder& builder, const SafetensorsFile& file, const Table& table);

  /// The rows for ids or keys of any shape, along a new last axis, before the table's `quantization`. The id -1 reads
  /// zeros, and one that is out of range makes the run fail.
  Value read(Value ids) const;

 private:
  enum class Form { Float, Bfloat16, Int8, Int4 };

  void add_rows(const SafetensorsFile& file, int64_t count);
  Value decode(Value positions) const;
  /// The position of each key's row in the initializers, or 0 if it has none.
  Value find(Value keys) const;
  Value read_plain(Value ids) const;
  Value read_keyed(Value keys) const;
  Value read_sparse(Value ids) const;
  std::string out_of_range() const;

  Builder& builder_;
  const Table& table_;
  Form form_ = Form::Float;
  Value rows_, scales_, offsets_;
  /// Of a table that is keyed, or of which the file has only the rows that were touched.
  Value keys_;
  int64_t key_count_ = 0;
  std::optional<Value> unknown_;
  std::optional<InitialRows> untouched_;
};

/// A table's `quantization` of the values that are read from it.
Value quantized(Value rows, const std::optional<Quantization>& quantization);

}  // namespace shardwright::onnx
