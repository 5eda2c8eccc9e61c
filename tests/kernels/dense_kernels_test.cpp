// The kernels of dense layers and of collectives, against plain loops.

#include <memory>
#include <numeric>

#include "kernels/matmul.h"
#include "parallel/ir/program.h"
#include "support/lists.h"
#include "tests/kernels/arrays.h"

namespace shardwright {
namespace {

class DenseKernel : public SeededKernelTest {
 protected:
  bool has_bit(int bit) const { return ((GetParam() * 37 + 11) >> bit & 1) != 0; }
  int64_t one_of(const Sizes& sizes) { return sizes[below(std::ssize(sizes))]; }
};

TEST_P(DenseKernel, MatmulFinishesALayerAndIsTheSameOnAnyThreads) {
  const int64_t pairs = one_of({1, 1, 3}), rows = one_of({1, 6, 7, 54, 106}), columns = one_of({1, 15, 32, 45, 270}),
                depth = one_of({1, 3, 20, 257, 530});
  const bool left_turned = has_bit(0), right_turned = has_bit(1), rectifies = has_bit(2);
  Reals left = reals(pairs * rows * depth, -0.5), right = reals(pairs * depth * columns, -0.5);
  Reals bias = reals(has_bit(3) ? columns : 0), addend = reals(has_bit(4) ? pairs * rows * columns : 0, -0.5);
  Reals gate = reals(has_bit(5) ? pairs * rows * columns : 0, -0.5), expected(pairs * rows * columns);
  Flags kept(has_bit(6) ? (rows % 2 == 0 ? rows / 2 : rows) : 0);
  for (std::uint8_t& flag : kept) flag = below(4) > 0 ? 1 : 0;
  for (int64_t at = 0; at < std::ssize(expected); ++at) {
    const int64_t pair = at / columns / rows, i = at / columns % rows, j = at % columns;
    double sum = (bias.empty() ? 0 : bias[j]) + (addend.empty() ? 0 : addend[at]);
    for (int64_t k = 0; k < depth; ++k) {
      sum += left[pair * rows * depth + (left_turned ? k * rows + i : i * depth + k)] *
             right[pair * depth * columns + (right_turned ? j * depth + k : k * columns + j)];
    }
    const bool is_zero = (rectifies && sum < 0) || (!gate.empty() && gate[at] <= 0) ||
                         (!kept.empty() && kept[i * kept.size() / rows] == 0);
    expected[at] = is_zero ? 0 : static_cast<float>(sum);
  }

  const auto given = [&](auto& values) { return values.empty() ? scalar_of(absent_) : array_of(values); };
  const auto multiplied = [&](InstructionSet set, int64_t thread_count) {
    Reals result(expected.size(), NAN);
    multiply_matrices(
        {{array_of(left, left_turned ? Sizes{pairs, depth, rows} : Sizes{pairs, rows, depth}),
          array_of(right, right_turned ? Sizes{pairs, columns, depth} : Sizes{pairs, depth, columns}), given(bias),
          given(addend), given(gate), given(kept)},
         {array_of(result, {pairs, rows, columns})},
         {{"left_is_transposed", left_turned}, {"right_is_transposed", right_turned}, {"rectifies", rectifies}},
         set,
         threads(thread_count)});
    return result;
  };
  for (const InstructionSet set : instruction_sets()) {
    const Reals result = multiplied(set, 1);
    EXPECT_THAT(result, testing::Pointwise(testing::FloatNear(1e-4), expected));
    EXPECT_EQ(multiplied(set == InstructionSet::Avx512 ? InstructionSet::Avx2 : set, 5), result);
  }
}

/// Any processor can run their code, in narrower instructions.
TEST_P(DenseKernel, MatmulTakesTheVectorsOfAvx512) {
  const int64_t rows = 1 + below(20), columns = 1 + below(80), depth = 1 + below(300);
  const Reals ones(rows * depth, 1);
  Reals right(depth * columns), bias(columns, 1), result(rows * columns, NAN);
  for (int64_t i = 0; i < depth * columns; ++i) right[i] = static_cast<float>(has_bit(1) ? i / depth : i % columns);
  const auto room = std::make_unique<tiles::Room>();
  tiles::Multiplier<16>::block({{ones.data(), has_bit(0) ? rows : depth, has_bit(0)},
                                {right.data(), has_bit(1) ? depth : columns, has_bit(1)},
                                result.data(),
                                rows,
                                columns,
                                depth,
                                {bias.data()}},
                               room.get(), 0, rows, 0, columns);
  for (int64_t i = 0; i < rows * columns; ++i) ASSERT_EQ(result[i], i % columns * depth + 1) << i;
}

TEST_P(DenseKernel, ColumnsAreSummedAndPicked) {
  const int64_t rows = one_of({1, 129, 300}), columns = one_of({20, 77, 1100});
  Reals matrix = reals(rows * columns), expected(columns);
  for (int64_t i = 0; i < rows * columns; ++i) expected[i % columns] += matrix[i];
  // A long run, a single column, a gap, and runs that pass the source's or the result's end or have no source.
  Ints runs = {0, 3, 0, 11, 0, 1, 11, 1,  0, static_cast<int>(columns) - 1, 12, 2, 0, 0, 13,
               9, 1, 0, 12, 1, 0, -1, 12, 2};
  for (const InstructionSet set : instruction_sets()) {
    Reals sums(columns, NAN), picked(rows * 14, NAN);
    sum_columns({{array_of(matrix, {rows, columns})}, {array_of(sums)}, {}, set, threads(3)});
    EXPECT_THAT(sums, testing::Pointwise(testing::FloatNear(1e-2), expected));
    pick_columns(
        {{array_of(runs), array_of(matrix, {rows, columns})}, {array_of(picked, {rows, 14})}, {}, set, threads(3)});
    for (int64_t i = 0; i < rows * 14; ++i) {
      const int64_t column = i % 14;
      ASSERT_EQ(picked[i], column > 11 ? 0 : matrix[i / 14 * columns + (column == 11 ? 1 : column + 3)]) << i;
    }
  }
}

/// Two groups of three devices, each with an array of [3, 6, inner].
TEST_P(DenseKernel, CollectivesMoveAndSumTheRightParts) {
  constexpr int64_t kMembers = 3;
  Ints groups = {0, 2, 4, 5, 3, 1};
  const Sizes shape = {3, 6, one_of({1, 5, 3000})};
  const int64_t split = below(3) - 1, joined = below(3);
  const bool reduces = has_bit(0);
  Sizes part = shape;
  if (split >= 0) part[split] /= kMembers;
  Sizes whole = part;
  if (!reduces) whole[joined] *= kMembers;
  std::vector<Reals> given, results(groups.size(), Reals(product(whole), NAN));
  std::vector<KernelCall> calls;
  given.reserve(groups.size());
  for (Reals& result : results) {
    calls.push_back(
        {{array_of(given.emplace_back(reals(product(shape))), shape), array_of(groups, {2, kMembers})},
         {array_of(result, whole)},
         {{"split", split}, {"joined", joined}, {"reduction", static_cast<int64_t>(Reduction::Sum)}, {"floats", 1}}});
  }
  run_together(reduces ? reduce_parts : exchange_parts, calls,
               instruction_sets()[GetParam() % instruction_sets().size()], 3);
  for (int64_t place = 0; place < std::ssize(groups); ++place) {
    for (int64_t i = 0; i < product(whole); ++i) {
      Sizes at = {i / whole[2] / whole[1], i / whole[2] % whole[1], i % whole[2]};
      const int64_t sender = at[joined] / part[joined];
      at[joined] %= part[joined];
      if (split >= 0) at[split] += place % kMembers * part[split];
      float expected = 0;
      for (int64_t member = 0; member < kMembers; ++member) {
        if (reduces || member == sender)
          expected +=
              given[groups[place / kMembers * kMembers + member]][(at[0] * shape[1] + at[1]) * shape[2] + at[2]];
      }
      ASSERT_EQ(results[groups[place]][i], expected) << place << ", " << i;
    }
  }
}

TEST_P(DenseKernel, WorkersDoEachTaskOnceAndPassOnAFailure) {
  Ints done(100 + below(100));
  const auto count = [&](int64_t first, int64_t end) {
    std::for_each(&done[first], &done[first] + (end - first), [](int& n) { ++n; });
  };
  threads(4).for_runs(std::ssize(done), 1 + below(9), count);
  // Helpers that never get a thread hold nobody up.
  Workers{4, [](const std::function<void()>& /*job*/) {}}.for_runs(std::ssize(done), 1, count);
  EXPECT_THAT(done, testing::Each(2));
  EXPECT_THROW(threads(4).for_each(9, [](int64_t task) { Ints(5).at(task) = 1; }), std::out_of_range);
}

INSTANTIATE_TEST_SUITE_P(Seeds, DenseKernel, testing::Range(0, 16));

}  // namespace
}  // namespace shardwright
