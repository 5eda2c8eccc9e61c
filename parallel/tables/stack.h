// Lookups that are alike, side by side as one. What differs between their tables is data.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "parallel/blocks/pooling.h"
#include "parallel/tables/exchange_lowering.h"
#include "parallel/tables/update.h"

namespace shardwright {

/// Where each of n entries has its row. The two stay apart, because together they can pass 32 bits.
struct Addresses {
  Value owner;  ///< `kNoRow` for an entry that does not count.
  Value row;    ///< Among the owner's rows of the group; likewise.
};

/// Lookups can be stacked if these are equal and their tables are in one group.
Sizes stacking_key(const LoweringContext& context, const Node& lookup);

/// An entry is one id of one sample. It has a piece for each column part of its table.
class LookupStack {
 public:
  /// `real` is [samples, 1], and says which samples count. With `learns_weights`, an entry whose weight is 0 is idle:
  /// it does not count, but has an address, since its weight's gradient needs its row.
  LookupStack(const LoweringContext& context, std::vector<NodeId> lookups, const ColumnsOf& columns_of, Value real,
              bool learns_weights);

  const std::vector<NodeId>& lookups() const { return lookups_; }
  int64_t width() const { return width_; }
  int64_t column_parts() const { return column_parts_; }
  /// Of one sample.
  int64_t entries() const { return counts_.size(1); }
  int64_t results() const { return segments_.count / counts_.size(0); }
  Value out_of_range() const { return out_of_range_; }
  bool has_gains() const { return gains_->values().has_value(); }
  /// Whether the update has every row that is read.
  bool touches_all() const { return !idle_ && settings(0).touches; }

  /// [samples, entries of a sample], with -1 for an entry that does not count. The tables' rows must fit 32 bits.
  Value counted_ids() const { return select(counts_, convert(ids_, DType::Int32), -1); }

  // For each piece, entry after entry.
  const Addresses& addresses() const { return addresses_; }
  /// A number of its table.
  Value per_piece(const std::function<int64_t(int64_t table)>& number) const;
  /// Which of its lookup's results in the sample it goes to.
  Value piece_places() const { return flatten(for_each_piece(places_)); }
  Value piece_gains() const { return flatten(for_each_piece(reshape(*gains_->values(), counts_.shape()))); }
  /// `index`, with `kNoRow` for those that the update leaves out: idle entries, and lookups that only read.
  Value only_touched(Value index) const;
  /// For each entry.
  Value max_norms() const;

  /// Gives [samples, all results side by side]. Each piece has row `index` of `source`, or zeros for `kNoRow`.
  /// `keeps_rows` is that of the lookups' `FusedLookups`.
  Value pool(Value source, Value index, bool keeps_rows);
  /// The same, from each piece's row, or zeros, as [pieces, cell width].
  Value pool_pieces(Value pieces);
  /// For each piece, its row among the results, where those are [results × column parts, cell width].
  Value piece_targets() const;
  /// From the cotangent of that, adds the gradient of each piece to row `index` of `total`,
  Value add_gradients(Value cotangent, Value total, Value index) const;
  /// or lists them, without `rows` and `settings`,
  RowGradients piece_gradients(Value cotangent) const;
  /// or gives that of each entry's gain,
  Value gain_gradients(Value cotangent) const { return pooled_->gain_gradients(reshape(cotangent, {-1, width_})); }
  /// or the sum, over the entries that count, of the magnitudes of the gain times the result's cotangent.
  Value gradient_magnitude(Value cotangent) const;
  /// [samples, entries of a sample]
  Value weight_gradients(Value gain_gradients) const {
    return reshape(gains_->weight_gradients(gain_gradients), counts_.shape());
  }

 private:
  const Node& node(size_t member) const { return context_.step.graph[lookups_[member]]; }
  const attributes::Lookup& settings(size_t member) const { return node(member).get<attributes::Lookup>(); }
  const TensorType& ids_type(size_t member) const { return context_.step.graph[node(member).inputs[1]].type; }
  Value operand(size_t index, const ColumnsOf& columns_of) const;
  /// A constant [1, entries of a sample × parts], from (member, entry within the member, part).
  Value constant(DType dtype, int64_t parts, const std::function<int64_t(size_t, int64_t, int64_t)>& value) const;
  Value for_each_piece(Value per_entry) const;
  Value portable_magnitude(Value cotangent) const;
  void find_segments(std::optional<Value> place);
  void find_addresses(Value ids);

  const LoweringContext& context_;
  Builder& builder_;
  std::vector<NodeId> lookups_;
  int64_t width_;
  int64_t column_parts_;
  Value counts_;  ///< [samples, entries of a sample]: whether the entry counts.
  Value ids_;
  std::optional<Value> idle_;
  Value reads_;  ///< Whether it counts or is idle.
  Value places_;
  Value first_results_;  ///< [1, entries of a sample]: among a sample's results, the first of the entry's bag.
  std::optional<Gains> gains_;
  Value out_of_range_;
  Segments segments_{};
  Addresses addresses_;
  std::optional<Pooled> pooled_;  ///< Absent where the results are plain sums of whole rows.
};

/// [n, parts × cell width] to [n, width], without the padding of the narrower parts.
Value join_column_parts(Value pieces, int64_t parts, int64_t width);
/// The inverse, as [n × parts, cell width].
Value split_column_parts(Value rows, int64_t parts);

/// Each of those pieces followed by all of its row's, for an optimizer that needs the gradient of the whole row.
Value with_whole_rows(Value pieces, int64_t parts);

/// A `NoFit` error, if a device's buffers with that many pieces and results for each sample pass a limit.
void check_piece_limits(const LoweringContext& context, NodeId lookup, int64_t pieces, int64_t results);

}  // namespace shardwright
