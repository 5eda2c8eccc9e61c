// The kernels on plain memory, with rows that do not exist among those that do, for each instruction set.
// tests/runtime/shortcut_test.cpp and the random plans hold them against the portable ops and the reference.

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "graph/optimizers/update.h"
#include "kernels/kernel.h"
#include "parallel/blocks/kernel_calls.h"
#include "parallel/blocks/sorting.h"
#include "parallel/plan/layout.h"
#include "tests/kernels/arrays.h"

namespace shardwright {
namespace {

class Kernels : public SeededKernelTest {
 protected:
  /// One in four is not below `limit`, or is negative.
  Ints numbers(int64_t count, int64_t limit) {
    const Sizes wild = {limit, kNoRow, kNoRow - 1, -1, -kInt32Max - 1};
    Ints values(count);
    for (std::int32_t& value : values) value = below(4) == 0 ? wild[below(5)] : below(limit);
    return values;
  }

  Packing packing_{Sizes{1, 3, 5, 8, 16, 20, 67}[GetParam() % 7], 16};
  int64_t width_ = packing_.width;
  int64_t rows_ = packing_.rows_per_line() * (1 + below(40));
  std::int32_t first_line_ = below(3);
  Sizes arena_shape_ = {first_line_ + packing_.lines(rows_), packing_.lanes};
  int64_t entries_ = 37 * (1 + below(90));
  std::vector<int64_t> room_ = std::vector<int64_t>(2 * entries_);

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
  EXPECT_EQ(totals[0], totals.back());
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

TEST_P(Kernels, PoolEachDevicesBagsFromAllArenas) {
  constexpr int64_t kDevices = 3, kResults = 2;
  const int64_t samples = entries_ / 37;
  struct Device {
    Reals arena, gains, pooled;
    Ints owners, rows, targets;
    std::int32_t rounds = 0;
  };
  std::vector<Device> devices(kDevices);
  std::vector<KernelCall> calls;
  for (Device& own : devices) {
    own = {reals(product(arena_shape_)), reals(entries_),          reals(samples * kResults * width_),
           numbers(entries_, kDevices),  numbers(entries_, rows_), numbers(entries_, kResults)};
    for (int64_t i = 0; i < entries_; ++i)
      own.targets[i] = own.targets[i] >= 0 && own.targets[i] < kResults ? own.targets[i] + i / 37 * kResults : kNoRow;
    calls.push_back({{array_of(own.arena, arena_shape_), scalar_of(first_line_), array_of(own.owners),
                      array_of(own.rows, {samples, 37}), array_of(own.targets), array_of(own.gains)},
                     {array_of(own.pooled, {samples * kResults, width_}), scalar_of(own.rounds)}});
  }
  for (const InstructionSet set : instruction_sets()) {
    run_together(pool_rows, calls, set, 1 + 2 * static_cast<int>(set));
    for (const Device& own : devices) {
      Reals expected(own.pooled.size());
      for (int64_t i = 0; i < entries_; ++i) {
        if (own.owners[i] < 0 || own.owners[i] >= kDevices || !is_row(own.rows[i]) || own.targets[i] == kNoRow)
          continue;
        for (int64_t c = 0; c < width_; ++c)
          expected[own.targets[i] * width_ + c] += own.gains[i] * devices[own.owners[i]].arena[offset(own.rows[i]) + c];
      }
      EXPECT_THAT(own.pooled, testing::Pointwise(testing::FloatNear(1e-4), expected));
    }
  }
}

TEST_P(Kernels, PoolKeptRowsOnlyIntoResultsThatExist) {
  constexpr int64_t kResults = 11;
  Reals rows = reals(entries_ * width_), limits(entries_, 100), results(kResults * width_), ties = results;
  Reals cotangent = reals(kResults * width_), gradients(rows.size()), expected(results.size());
  Ints targets = numbers(entries_, kResults);
  Flags counts(entries_, 1);
  for (int64_t i = 0; i < entries_ * width_; ++i) {
    const int64_t to = targets[i / width_];
    if (to >= 0 && to < kResults)
      expected[to * width_ + i % width_] = std::max(expected[to * width_ + i % width_], rows[i]);
  }
  for (const InstructionSet set : instruction_sets()) {
    KernelCall call{{array_of(rows, {entries_, width_}), array_of(targets), array_of(counts), scalar_of(absent_),
                     scalar_of(absent_), array_of(limits)},
                    {array_of(results, {kResults, width_})},
                    {{"takes_max", 1}, {"of_gains", 0}},
                    set};
    pool_kept_rows(call);
    EXPECT_EQ(results, expected);
    call.operands.insert(call.operands.end(), {call.results[0], array_of(cotangent, {kResults, width_})});
    call.results = {array_of(gradients, {entries_, width_}), array_of(ties, {kResults, width_})};
    kept_row_gradients(call);
    // The winners share all of the gradient of each result that has any.
    double owed = 0, magnitude = 0;
    for (size_t i = 0; i < expected.size(); ++i) owed += expected[i] > 0 ? cotangent[i] : 0;
    EXPECT_NEAR(std::accumulate(gradients.begin(), gradients.end(), 0.0), owed, 1e-3);

    Reals total(1), norms(kResults);
    gradient_magnitude({{call.operands.back(), array_of(targets), array_of(counts), scalar_of(absent_)},
                        {array_of(total), array_of(norms)},
                        {},
                        set});
    for (const int64_t to : targets) {
      if (to >= 0 && to < kResults)
        magnitude += std::accumulate(&cotangent[to * width_], &cotangent[to * width_] + width_, 0.0);
    }
    EXPECT_NEAR(total[0], magnitude, 1e-4 * magnitude);
  }
}

TEST_P(Kernels, UpdateOnlyTheRowsWithGradientsAndAlikeEverywhere) {
  constexpr int64_t kGradients = 9;
  const int64_t devices = 1 + GetParam() % 3 * 3;
  const bool copies = GetParam() % 4 == 1;
  const auto kind = optimizer_kinds()[GetParam() % optimizer_kinds().size()].second;
  const Optimizer optimizer{.kind = kind, .epsilon = 1e-3, .beta1 = 0.9, .beta2 = 0.99, .power = 0.5};
  Reals settings(kSettings), rates = {0.1}, gradients = reals(kGradients * width_);
  for (size_t i = 0; i < kSettings; ++i) settings[i] = neutral_value(static_cast<Setting>(i));
  for (const auto& [setting, value] : settings_of(optimizer)) settings[static_cast<size_t>(setting)] = value;
  Ints rows = numbers(entries_, rows_), index = numbers(entries_, kGradients), which = numbers(entries_, 1);
  Ints owners = copies ? Ints(entries_) : numbers(entries_, devices);
  for (std::int32_t& row : rows) row = row % 2 == 1 && is_row(row) ? kNoRow : row;
  std::vector<Reals> buffers = {reals(product(arena_shape_))};
  for (const Slot& slot : slots_of(optimizer))
    buffers.push_back(reals(slot.per_row ? 16 * (first_line_ + ceil_div(rows_, 16)) : product(arena_shape_)));
  const std::vector before(devices, buffers);

  const auto updated = [&](InstructionSet set, std::int32_t applies, int64_t thread_count) {
    std::vector<std::vector<Reals>> state = before;
    std::int32_t steps_done = 3, count = 0;
    std::vector rooms(devices, Ints(kWordsOfAnUpdatedEntry * entries_));
    std::vector<KernelCall> calls;
    for (int64_t device = 0; device < devices; ++device) {
      KernelCall& call = calls.emplace_back();
      call.attributes = {{"optimizer", static_cast<int64_t>(kind)},
                         {"width", width_},
                         {"row_width", width_},
                         {"seed", 0},
                         {"copies", copies}};
      for (Reals& buffer : state[device]) call.results.push_back(array_of(buffer, {std::ssize(buffer) / 16, 16}));
      call.operands = call.results;
      call.operands.insert(call.operands.end(), buffers.size(), scalar_of(first_line_));
      call.operands.insert(call.operands.end(),
                           {array_of(owners), array_of(rows), array_of(index), scalar_of(absent_), array_of(which),
                            array_of(gradients, {kGradients, width_}), array_of(settings), array_of(rates),
                            scalar_of(steps_done), scalar_of(applies), scalar_of(absent_), scalar_of(absent_)});
      call.results.insert(call.results.end(), {scalar_of(count), array_of(rooms[device])});
    }
    run_together(update_rows, calls, set, thread_count);
    return state;
  };
  EXPECT_EQ(updated(best_instruction_set(), 0, 2), before);
  const std::vector<std::vector<Reals>> after = updated(InstructionSet::Baseline, 1, 1);
  for (const InstructionSet set : instruction_sets()) EXPECT_EQ(updated(set, 1, 3), after);

  for (int64_t device = 0; device < devices; ++device) {
    std::vector<bool> has_gradient(buffers[0].size());
    for (int64_t i = 0; i < entries_; ++i) {
      if (is_row(rows[i]) && index[i] >= 0 && index[i] < kGradients && (copies || owners[i] == device))
        std::fill_n(has_gradient.begin() + offset(rows[i]), width_, true);
    }
    for (size_t i = 0; i < has_gradient.size(); ++i)
      ASSERT_EQ(after[device][0][i] != buffers[0][i], has_gradient[i]) << i;
    EXPECT_TRUE(!copies || after[device] == after[0]);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Kernels, testing::Range(0, 14));

}  // namespace
}  // namespace shardwright
