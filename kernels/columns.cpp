// Summing and picking the columns of a matrix, for which XLA would transpose it.

#include <algorithm>
#include <array>

#include "kernels/kernel.h"
#include "kernels/row_view.h"

namespace shardwright {
namespace {

constexpr int64_t kLeastElementsOfATask = 1 << 16;
constexpr int64_t kSummedColumns = 1024;

/// Rows are first summed in runs, so that rounding errors stay small in a large batch.
SHARDWRIGHT_IN_KERNEL void sum_some_columns(const KernelCall& call, int64_t first, int64_t end) {
  constexpr int64_t kRowsOfARun = 128;
  const RowView<const float> matrix(call.operands[0]);
  const int64_t rows = call.operands[0].shape[0];
  std::array<float, kSummedColumns> run;
  for (int64_t column = first; column < end; column += kSummedColumns) {
    const int64_t width = std::min(kSummedColumns, end - column);
    float* total = static_cast<float*>(call.results[0].data) + column;
    std::fill_n(total, width, 0.0F);
    for (int64_t top = 0; top < rows; top += kRowsOfARun) {
      std::fill_n(run.begin(), width, 0.0F);
      for (int64_t row = top; row < std::min(top + kRowsOfARun, rows); ++row)
        add_row(matrix[row] + column, 1, run.data(), width);
      add_row(run.data(), 1, total, width);
    }
  }
}

/// A run of a result's columns, and where they come from.
struct PickedRun {
  std::uint32_t source, from, to, width;
};

/// What is copied from one source: long runs, and single columns.
struct Picks {
  const float* data;
  int64_t stride;
  std::vector<PickedRun> runs = {};
  std::vector<std::pair<std::uint32_t, std::uint32_t>> singles = {};
};

SHARDWRIGHT_IN_KERNEL void pick_in_rows(const std::vector<Picks>& sources, const KernelArray& result, bool has_zeros,
                                        int64_t first, int64_t end) {
  for (int64_t row = first; row < end; ++row) {
    float* __restrict to = static_cast<float*>(result.data) + row * result.shape[1];
    if (has_zeros) std::fill_n(to, result.shape[1], 0.0F);
    for (const Picks& source : sources) {
      const float* __restrict from = source.data + row * source.stride;
      for (const PickedRun& run : source.runs) {
        // The last eight overlap those before.
        for (std::uint32_t i = 0; i < run.width; i += 8) {
          const std::uint32_t at = std::min(i, run.width - 8);
          *reinterpret_cast<Octet*>(to + run.to + at) = *reinterpret_cast<const Octet*>(from + run.from + at);
        }
      }
      for (const auto& [source_column, column] : source.singles) to[column] = from[source_column];
    }
  }
}

}  // namespace

void sum_columns(const KernelCall& call) {
  const Sizes& shape = call.operands[0].shape;
  call.workers.for_runs(
      shape[1], std::max<int64_t>(kLeastElementsOfATask / shape[0], 64),
      [&](int64_t first, int64_t end) { run_with<sum_some_columns>(call.instructions, call, first, end); });
}

void pick_columns(const KernelCall& call) {
  const KernelArray& result = call.results[0];
  std::vector<Picks> sources;
  for (const KernelArray& array : std::span(call.operands).subspan(1))
    sources.push_back({static_cast<const float*>(array.data), array.shape[1]});
  int64_t filled = 0;
  for (const PickedRun& run : call.operands[0].all<const PickedRun>()) {
    const int64_t width = run.width;
    if (run.source >= sources.size() || run.from + width > sources[run.source].stride ||
        run.to + width > result.shape[1])
      continue;
    filled += width;
    if (width >= 8) sources[run.source].runs.push_back(run);
    for (std::uint32_t i = 0; width < 8 && i < run.width; ++i)
      sources[run.source].singles.emplace_back(run.from + i, run.to + i);
  }
  call.workers.for_runs(
      result.shape[0], ceil_div(kLeastElementsOfATask, result.shape[1]), [&](int64_t first, int64_t end) {
        run_with<pick_in_rows>(call.instructions, sources, result, filled < result.shape[1], first, end);
      });
}

}  // namespace shardwright
