// Calls of our kernels for CPU devices, for use in a `Shortcut`. kernels/ has what they run.
//
// Operands that are optional are passed as a scalar where they are absent.
#pragma once

#include <optional>

#include "parallel/ir/builder.h"

namespace shardwright {

namespace kernel_names {
inline constexpr std::string_view kAddRows = "shardwright_add_rows";
inline constexpr std::string_view kClearRows = "shardwright_clear_rows";
inline constexpr std::string_view kReadRows = "shardwright_read_rows";
inline constexpr std::string_view kSortEntries = "shardwright_sort_entries";
inline constexpr std::string_view kRoute = "shardwright_route";
inline constexpr std::string_view kUpdateRows = "shardwright_update_rows";
inline constexpr std::string_view kPoolRows = "shardwright_pool_rows";
inline constexpr std::string_view kMatmul = "shardwright_matmul";
inline constexpr std::string_view kSumColumns = "shardwright_sum_columns";
inline constexpr std::string_view kPickColumns = "shardwright_pick_columns";
inline constexpr std::string_view kExchange = "shardwright_exchange";
inline constexpr std::string_view kReduce = "shardwright_reduce";
inline constexpr std::string_view kPoolKept = "shardwright_pool_kept_rows";
inline constexpr std::string_view kKeptGradients = "shardwright_kept_row_gradients";
inline constexpr std::string_view kMagnitude = "shardwright_gradient_magnitude";
inline constexpr std::string_view kKeepBest = "shardwright_keep_best";
inline constexpr std::string_view kMergeBest = "shardwright_merge_best";
inline constexpr std::string_view kCountAbove = "shardwright_count_above";
inline constexpr std::string_view kSumExponentials = "shardwright_sum_exponentials";
inline constexpr std::string_view kSoftmaxGradient = "shardwright_softmax_gradient";
}  // namespace kernel_names

/// Rows that lie in the lines of `buffer` as a `Packing` has them, in float32 or bfloat16. A plain matrix is the case
/// in which a row fills its line.
struct PackedRows {
  Value buffer;
  std::optional<Value> first_line = {};
};

struct AddedRows {
  Value total;
  Value count;  ///< Of the entries that had both their rows.
};

/// For each entry, adds row `from` of `source`, times its gain, to row `to` of `total`. An entry that lacks either row
/// is skipped. Where the entries are a matrix, they are taken a few columns at a time.
AddedRows call_add_rows(Value total, const PackedRows& source, Value from, Value to, std::optional<Value> gains);

/// Floats of that shape, of which only the rows from `first` to `last` have a value: 0. The pages of the others are
/// never touched.
Value call_clear_rows(const Sizes& shape, Value first, Value last);

/// [n, width], as they are stored, and zeros for a row that is not there.
Value call_read_rows(const PackedRows& source, Value rows, int64_t width);

/// Sorts arrays of 32-bit numbers by the first, which is int32. Equal keys keep their order.
Values call_sort_entries(const Values& arrays);

/// The type of the extra result in which a kernel sorts that many entries.
inline ArrayType room_to_sort(int64_t entries) { return {DType::Int64, {2, entries}}; }

/// Of the extra result in which the update keeps each entry.
inline constexpr int64_t kWordsOfAnUpdatedEntry = 5;

inline Value given_or_absent(Builder& builder, std::optional<Value> operand) {
  return operand ? *operand : builder.scalar(DType::Int32, 0);
}

}  // namespace shardwright
