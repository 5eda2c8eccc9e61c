#include "kernels/matmul.h"

#include <memory>

#include "kernels/kernel.h"
#include "kernels/row_view.h"

namespace shardwright {
namespace {

enum MatmulOperand { LeftFactors, RightFactors, Bias, Addend, Gate, KeptRows };

/// Of the batch's pair with that number.
tiles::Problem problem_of(const tiles::Problem& first, int64_t number) {
  tiles::Problem own = first;
  const int64_t elements = number * first.rows * first.columns;
  own.left.data += number * first.rows * first.depth;
  own.right.data += number * first.depth * first.columns;
  own.result += elements;
  if (own.finish.addend != nullptr) own.finish.addend += elements;
  if (own.finish.gate != nullptr) own.finish.gate += elements;
  return own;
}

/// The operands are matrices, or lists of them.
int64_t matrix_size(const KernelArray& array, size_t axis) { return array.shape[array.shape.size() - 2 + axis]; }

tiles::Problem first_problem(const KernelCall& call) {
  const auto factor = [&](MatmulOperand which, const char* transposed) {
    const KernelArray& array = call.operands[which];
    return tiles::Factor{static_cast<const float*>(array.data), matrix_size(array, 1),
                         call.attributes.at(transposed) != 0};
  };
  const tiles::Factor left = factor(LeftFactors, "left_is_transposed");
  const int64_t rows = matrix_size(call.results[0], 0);
  const std::span<const bool> kept = call.operands[KeptRows].if_given<bool>();
  return {left,
          factor(RightFactors, "right_is_transposed"),
          static_cast<float*>(call.results[0].data),
          rows,
          matrix_size(call.results[0], 1),
          matrix_size(call.operands[LeftFactors], left.is_transposed ? 0 : 1),
          {call.operands[Bias].if_given<float>().data(), call.operands[Addend].if_given<float>().data(),
           call.attributes.at("rectifies") != 0, call.operands[Gate].if_given<float>().data(), kept.data(),
           kept.empty() ? 1 : ceil_div(rows, std::ssize(kept))}};
}

/// For a right matrix of one column, for which a tile would compute sixteen or more.
SHARDWRIGHT_IN_KERNEL void multiply_by_column(const tiles::Problem& problem, int64_t first_row, int64_t end_row) {
  const auto [left, right, result, rows, columns, depth, finish] = problem;
  float* __restrict sums = result;
  if (left.is_transposed || depth == 1) {
    std::fill(sums + first_row, sums + end_row, 0.0F);
    for (int64_t k = 0; k < depth; ++k) {
      const float *column = left.data + k * rows, factor = right.data[k];
      for (int64_t i = first_row; i < end_row; ++i) sums[i] += column[i] * factor;
    }
  } else {
    for (int64_t i = first_row; i < end_row; ++i)
      sums[i] = sum_terms(depth, [a = left.data + i * depth, b = right.data](int64_t k) { return a[k] * b[k]; });
  }
  for (int64_t i = first_row; finish.bias != nullptr && i < end_row; ++i) sums[i] += *finish.bias;
  for (int64_t i = first_row; finish.addend != nullptr && i < end_row; ++i) sums[i] += finish.addend[i];
  for (int64_t i = first_row; finish.rectifies && i < end_row; ++i) sums[i] = sums[i] < 0 ? 0 : sums[i];
  for (int64_t i = first_row; finish.gate != nullptr && i < end_row; ++i) sums[i] = finish.gate[i] > 0 ? sums[i] : 0;
  for (int64_t i = first_row; finish.kept != nullptr && i < end_row; ++i)
    sums[i] = finish.kept[i / finish.rows_of_a_flag] ? sums[i] : 0;
}

template <typename... Arguments>
void multiply_block(InstructionSet set, const Arguments&... arguments) {
  switch (set) {
    case InstructionSet::Baseline:
      return tiles::Multiplier<4>::block(arguments...);
    case InstructionSet::Avx2:
      return run_with_avx2<tiles::Multiplier<8>::block>(arguments...);
    case InstructionSet::Avx512:
      return run_with_avx512<tiles::Multiplier<16>::block>(arguments...);
  }
}

tiles::Room* room_of_this_thread() {
  thread_local const std::unique_ptr<tiles::Room> kRoom = std::make_unique_for_overwrite<tiles::Room>();
  return kRoom.get();
}

}  // namespace

void tiles::multiply(InstructionSet set, const Problem& problem) {
  for (int64_t column = 0; column < problem.columns; column += kBlockColumns) {
    multiply_block(set, problem, room_of_this_thread(), int64_t{0}, problem.rows, column,
                   std::min(column + kBlockColumns, problem.columns));
  }
}

void multiply_matrices(const KernelCall& call) {
  using namespace tiles;
  constexpr int64_t kLeastProductsOfATask = 1 << 21, kTasksOfAThread = 3;
  const Problem first = first_problem(call);
  const int64_t pairs = call.results[0].shape.size() == 3 ? call.results[0].shape[0] : 1,
                across = ceil_div(first.columns, kBlockColumns);
  // Each band of rows copies the right matrix again, so there are only as many as the threads need.
  const int64_t wanted = call.workers.count == 1 ? 1 : ceil_div(call.workers.count * kTasksOfAThread, pairs * across);
  const int64_t band = round_up(ceil_div(first.rows, wanted), kBlockRows), down = ceil_div(first.rows, band);
  const int64_t products = std::min(band, first.rows) * std::min(kBlockColumns, first.columns) * first.depth;
  call.workers.for_runs(pairs * across * down, ceil_div(kLeastProductsOfATask, products),
                        [&](int64_t begin, int64_t end) {
                          for (int64_t block = begin; block < end; ++block) {
                            const int64_t row = block % down * band, column = block / down % across * kBlockColumns;
                            const Problem own = problem_of(first, block / down / across);
                            const int64_t end_row = std::min(row + band, first.rows);
                            if (first.columns == 1) {
                              run_with<multiply_by_column>(call.instructions, own, row, end_row);
                            } else {
                              multiply_block(call.instructions, own, room_of_this_thread(), row, end_row, column,
                                             std::min(column + kBlockColumns, first.columns));
                            }
                          }
                        });
}

}  // namespace shardwright
