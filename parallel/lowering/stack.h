// Lookups that are alike, side by side as one. What differs between their tables is data.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "parallel/lowering/columns.h"
#include "parallel/lowering/context.h"
#include "parallel/lowering/exchange.h"
#include "parallel/lowering/pooling.h"

namespace shardwright {

/// Gives a node's value on this device as [samples, elements of a sample].
using ColumnsOf = std::function<Columns(NodeId)>;

/// Lookups can be stacked if these are equal and their tables are in one group.
Sizes stacking_key(const LoweringContext& context, const Node& lookup);

/// An entry is one id of one sample. It has a piece for each column part of its table.
class LookupStack {
 public:
  /// `real` is [samples, 1], and says which samples count.
  LookupStack(const LoweringContext& context, std::vector<NodeId> lookups, const ColumnsOf& columns_of, Value real);

  const std::vector<NodeId>& lookups() const { return lookups_; }
  Value out_of_range() const { return out_of_range_; }
  /// For each piece, entry after entry.
  const Addresses& addresses() const { return addresses_; }
  /// A number of each piece's table.
  Value per_piece(const std::function<int64_t(int64_t table)>& number) const;

  /// Takes the row of each piece, and gives each lookup's result.
  std::vector<Columns> pool(Value pieces);
  /// `cotangent` is [samples, all results side by side]. Gives the gradient of each piece.
  Value piece_gradients(Value cotangent) const;
  /// [samples, entries of a sample]
  Value weight_gradients(Value cotangent) const;

 private:
  const Node& node(size_t member) const { return context_.step.graph[lookups_[member]]; }
  const attributes::Lookup& settings(size_t member) const { return node(member).get<attributes::Lookup>(); }
  const TensorType& ids_type(size_t member) const { return context_.step.graph[node(member).inputs[1]].type; }
  int64_t bag_length(size_t member) const;
  Value operand(size_t index, const ColumnsOf& columns_of) const;
  /// A constant [1, entries of a sample × parts], from (member, entry within the member, part).
  Value constant(DType dtype, int64_t parts, const std::function<int64_t(size_t, int64_t, int64_t)>& value) const;
  Value for_each_piece(Value per_entry) const;
  void find_segments(std::optional<Value> place);
  void find_addresses(Value ids);

  const LoweringContext& context_;
  Builder& builder_;
  std::vector<NodeId> lookups_;
  int64_t width_;
  int64_t column_parts_;
  Value counts_;  ///< [samples, entries of a sample]: whether the entry counts.
  std::optional<Value> weights_;
  Value out_of_range_;
  Segments segments_{};
  Addresses addresses_;
  std::optional<Pooled> pooled_;
};

/// [n, parts × cell width] to [n, width], without the padding of the narrower parts.
Value join_column_parts(Value pieces, int64_t parts, int64_t width);

}  // namespace shardwright
