// The kernels on plain memory, with rows that do not exist among those that do, for each instruction set.
// tests/runtime/shortcut_test.cpp and the random plans hold them against the portable ops and the reference.

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "graph/optimizers/update.h"
#include "kernels/kernel.h"
#include "parallel/blocks/sorting.h"
#include "parallel/plan/layout.h"

namespace shardwright {
namespace {

using Ints = std::vector<std::int32_t>;
using Reals = std::vector<float>;

template <typename T>
KernelArray array_of(std::vector<T>& values, Sizes shape = {-1}) {
  if (shape == Sizes{-1}) shape = {std::ssize(values)};
  return {values.data(), sizeof(T), shape};
}
KernelArray scalar_of(std::int32_t& value) { return {&value, sizeof value, {}}; }

std::vector<InstructionSet> instruction_sets() { return {InstructionSet::Baseline, best_instruction_set()}; }

class Kernels : public testing::TestWithParam<int> {
 protected:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  Reals reals(int64_t count) {
    Reals values(count);
    for (float& value : values) value = static_cast<float>(1 + below(1000)) / 997;
    return values;
  }
  /// One in four is not below `limit`, or is negative.
  Ints numbers(int64_t count, int64_t limit) {
    const Sizes wild = {limit, kNoRow, kNoRow - 1, -1, -kInt32Max - 1};
    Ints values(count);
    for (std::int32_t& value : values) value = below(4) == 0 ? wild[below(5)] : below(limit);
    return values;
  }

  std::mt19937_64 random_{static_cast<std::uint64_t>(GetParam())};
  Packing packing_{Sizes{1, 3, 5, 8, 16, 20, 67}[GetParam() % 7], 16};
  int64_t width_ = packing_.width;
  int64_t rows_ = packing_.rows_per_line() * (1 + below(40));
  std::int32_t first_line_ = below(3);
  Sizes arena_shape_ = {first_line_ + packing_.lines(rows_), packing_.lanes};
  int64_t entries_ = 37 * (1 + below(90));
  std::vector<int64_t> room_ = std::vector<int64_t>(2 * entries_);
  std::int32_t absent_ = 0;

  bool is_row(int64_t row) const { return row >= 0 && row < rows_; }
  int64_t offset(int64_t row) const { return first_line_ * packing_.lanes + packing_.offset(row); }
};

TEST_P(Kernels, AddAndReadOnlyTheRowsThatExist) {
  constexpr int64_t kTotals = 11;
  Reals arena = reals(product(arena_shape_)), gains = reals(entries_), read(entries_ * width_, 1);
  Ints from = numbers(entries_, rows_), to = numbers(entries_, kTotals);
  Reals expected(kTotals * width_), expected_read(read.size());
  int64_t expected_count = 0;
  for (int64_t i = 0; i < entries_; ++i) {
    if (!is_row(from[i])) continue;
    std::copy_n(&arena[offset(from[i])], width_, &expected_read[i * width_]);
    if (to[i] < 0 || to[i] >= kTotals) continue;
    ++expected_count;
    for (int64_t c = 0; c < width_; ++c) expected[to[i] * width_ + c] += gains[i] * arena[offset(from[i]) + c];
  }
  read_rows(
      {{array_of(arena, arena_shape_), scalar_of(first_line_), array_of(from)}, {array_of(read, {entries_, width_})}});
  EXPECT_EQ(read, expected_read);

  std::vector<Reals> totals;
  for (const InstructionSet set : instruction_sets()) {
    const KernelArray total = array_of(totals.emplace_back(expected.size()), {kTotals, width_});
    std::int32_t count = 0;
    add_rows({{total, array_of(arena, arena_shape_), scalar_of(first_line_), array_of(from, {entries_ / 37, 37}),
               array_of(to), array_of(gains)},
              {total, scalar_of(count)},
              {},
              set});
    EXPECT_EQ(count, expected_count);
  }
  EXPECT_THAT(totals[0], testing::Pointwise(testing::FloatNear(1e-3), expected));
  EXPECT_EQ(totals[0], totals[1]);
}

TEST_P(Kernels, ClearOnlyRowsThatExist) {
  for (int trial = 0; trial < 20; ++trial) {
    Ints ends = numbers(2, rows_);
    Reals matrix(rows_ * width_, 1), expected = matrix;
    if (is_row(ends[0]) && is_row(ends[1]) && ends[0] <= ends[1])
      std::fill_n(&expected[ends[0] * width_], (ends[1] - ends[0] + 1) * width_, 0);
    clear_rows({{scalar_of(ends[0]), scalar_of(ends[1])}, {array_of(matrix, {rows_, width_})}});
    EXPECT_EQ(matrix, expected);
  }
}

TEST_P(Kernels, SortAsAStableSortDoes) {
  Ints keys = numbers(entries_, GetParam() % 2 == 0 ? 50 : kInt32Max), positions(entries_);
  std::iota(positions.begin(), positions.end(), 0);
  Ints sorted(entries_), order(entries_);
  sort_entries({{array_of(keys), array_of(positions)}, {array_of(sorted), array_of(order), array_of(room_)}});
  std::ranges::stable_sort(positions, {}, [&](std::int32_t position) { return keys[position]; });
  std::ranges::sort(keys);
  EXPECT_EQ(order, positions);
  EXPECT_EQ(sorted, keys);
}

TEST_P(Kernels, RouteEachRowOnceAndByItsOwner) {
  constexpr std::int32_t kOwners = 3;
  Ints owners(entries_), rows(entries_);
  for (int64_t i = 0; i < entries_; ++i) {
    const bool counts = below(5) > 0;
    owners[i] = counts ? below(kOwners) : kNoRow;
    rows[i] = counts ? below(rows_) : kNoRow;
  }
  Ints distinct(kOwners * rows_ + kOwners + 1), source(distinct.size()), inverse(entries_), starts(kOwners + 1);
  find_route({{array_of(owners), array_of(rows)},
              {array_of(distinct), array_of(source), array_of(inverse), array_of(starts), array_of(room_)}});
  for (int64_t i = 0; i < entries_; ++i) {
    ASSERT_EQ(distinct[inverse[i]], rows[i]);
    ASSERT_EQ(std::ranges::upper_bound(starts, inverse[i]) - starts.begin() - 1, std::min(owners[i], kOwners));
    ASSERT_TRUE(rows[i] == kNoRow || inverse[source[inverse[i]]] == inverse[i]);
  }
  for (std::int32_t owner = 0; owner < kOwners; ++owner) {
    const std::span own(&distinct[starts[owner]], &distinct[starts[owner + 1]]);
    EXPECT_EQ(std::ranges::adjacent_find(own, std::greater_equal()), own.end());
    EXPECT_EQ(own.back(), kNoRow);
  }
}

TEST_P(Kernels, UpdateOnlyTheRowsWithGradientsAndAlikeEverywhere) {
  constexpr int64_t kGradients = 9;
  const auto kind = optimizer_kinds()[GetParam() % optimizer_kinds().size()].second;
  const Optimizer optimizer{.kind = kind, .epsilon = 1e-3, .beta1 = 0.9, .beta2 = 0.99, .power = 0.5};
  Reals settings(kSettings), rates = {0.1}, gradients = reals(kGradients * width_);
  for (size_t i = 0; i < kSettings; ++i) settings[i] = neutral_value(static_cast<Setting>(i));
  for (const auto& [setting, value] : settings_of(optimizer)) settings[static_cast<size_t>(setting)] = value;
  Ints rows = numbers(entries_, rows_), index = numbers(entries_, kGradients), which = numbers(entries_, 1);
  for (std::int32_t& row : rows) row = row % 2 == 1 && is_row(row) ? kNoRow : row;
  std::vector<Reals> before = {reals(product(arena_shape_))};
  for (const Slot& slot : slots_of(optimizer))
    before.push_back(reals(slot.per_row ? 16 * (first_line_ + ceil_div(rows_, 16)) : product(arena_shape_)));

  const auto updated = [&](InstructionSet set, std::int32_t applies) {
    std::vector<Reals> state = before;
    std::int32_t steps_done = 3, count = 0;
    KernelCall call{.attributes = {{"optimizer", static_cast<int64_t>(kind)},
                                   {"width", width_},
                                   {"row_width", width_},
                                   {"seed", 0}},
                    .instructions = set};
    for (Reals& buffer : state) call.results.push_back(array_of(buffer, {std::ssize(buffer) / 16, 16}));
    call.operands = call.results;
    call.operands.insert(call.operands.end(), state.size(), scalar_of(first_line_));
    call.operands.insert(call.operands.end(),
                         {array_of(rows), array_of(index), scalar_of(absent_), array_of(which),
                          array_of(gradients, {kGradients, width_}), array_of(settings), array_of(rates),
                          scalar_of(steps_done), scalar_of(applies), scalar_of(absent_), scalar_of(absent_)});
    call.results.insert(call.results.end(), {scalar_of(count), array_of(room_)});
    update_rows(call);
    return state;
  };
  EXPECT_EQ(updated(best_instruction_set(), 0), before);
  const std::vector<Reals> after = updated(InstructionSet::Baseline, 1);
  EXPECT_EQ(updated(best_instruction_set(), 1), after);

  std::vector<bool> has_gradient(before[0].size());
  for (int64_t i = 0; i < entries_; ++i) {
    if (is_row(rows[i]) && index[i] >= 0 && index[i] < kGradients)
      std::fill_n(has_gradient.begin() + offset(rows[i]), width_, true);
  }
  for (size_t i = 0; i < has_gradient.size(); ++i) ASSERT_EQ(after[0][i] != before[0][i], has_gradient[i]) << i;
}

INSTANTIATE_TEST_SUITE_P(Seeds, Kernels, testing::Range(0, 14));

}  // namespace
}  // namespace shardwright
