// The kernels that score blocks of rows, against plain loops, under every instruction set and several threads.
#include <algorithm>
#include <cmath>

#include <numeric>
#include "tests/kernels/arrays.h"

namespace shardwright {
namespace {

/// Its numbers are small whole ones, so scores are exact and many tie.
class ScanKernel : public SeededKernelTest {
 protected:
  Reals whole_numbers(int64_t count) {
    Reals values(count);
    for (float& value : values) value = static_cast<float>(below(5) - 2);
    return values;
  }

  float score(int64_t query, int64_t row) const {
    return std::inner_product(&rows_[row * width_], &rows_[row * width_] + width_, &queries_[query * width_], 0.0F);
  }
  bool is_left_out(int64_t query, int64_t row) const {
    return left_out_[2 * query] == start_ + row || left_out_[2 * query + 1] == start_ + row;
  }

  void run(void (*kernel)(const KernelCall&), const std::vector<KernelArray>& state,
           const std::vector<KernelArray>& more, InstructionSet set) {
    KernelCall call{state, state, {{"step", 3}}, set, threads(1 + below(3))};
    call.operands.insert(call.operands.end(), {array_of(rows_, {size_, width_}), scalar_of(valid_),
                                               array_of(queries_, {room_, width_}), scalar_of(count_)});
    call.operands.insert(call.operands.end(), more.begin(), more.end());
    kernel(call);
  }

  void SetUp() override {
    for (std::int32_t& row : left_out_) row = static_cast<std::int32_t>(below(size_ + 20) - 1);
    std::fill(rows_.begin() + live_ * width_, rows_.end(), NAN);
  }

  const int64_t width_ = 1 + below(9), size_ = 1 + below(600), room_ = 1 + below(300);
  Reals rows_ = whole_numbers(size_ * width_), queries_ = whole_numbers(room_ * width_);
  Ints left_out_ = Ints(2 * room_);
  // Either may be past its array.
  std::int32_t valid_ = static_cast<std::int32_t>(1 + below(size_ * 3 / 2)),
               count_ = static_cast<std::int32_t>(1 + below(room_ * 3 / 2)), start_ = 7;
  const int64_t live_ = std::min<int64_t>(valid_, size_), asked_ = std::min<int64_t>(count_, room_);
};

TEST_P(ScanKernel, KeepsTheBestAndTheLowerIdOfEquals) {
  const int64_t k = 1 + below(40);
  std::int32_t first_id = 5;
  for (const InstructionSet set : instruction_sets()) {
    Reals scores(room_ * k, -INFINITY);
    Ints ids(room_ * k, -1);
    run(keep_best, {array_of(scores, {room_, k}), array_of(ids, {room_, k})},
        {array_of(left_out_, {room_, 2}), scalar_of(start_), scalar_of(first_id)}, set);
    for (int64_t query = 0; query < room_; ++query) {
      std::vector<std::pair<float, int64_t>> ranked;
      for (int64_t row = 0; row < live_ && query < asked_; ++row) {
        if (!is_left_out(query, row)) ranked.emplace_back(-score(query, row), first_id + 3 * row);
      }
      std::ranges::sort(ranked);
      ranked.resize(k, {INFINITY, -1});
      for (int64_t i = 0; i < k; ++i)
        ASSERT_EQ(std::pair(-scores[query * k + i], int64_t{ids[query * k + i]}), ranked[i]);
    }
  }
}

TEST_P(ScanKernel, CountsTheRowsThatAreNotBelow) {
  Reals thresholds = whole_numbers(room_);
  for (const InstructionSet set : instruction_sets()) {
    Ints counts(room_, 2), expected = counts;
    run(count_above, {array_of(counts)}, {array_of(left_out_, {room_, 2}), scalar_of(start_), array_of(thresholds)},
        set);
    for (int64_t i = 0; i < asked_ * live_; ++i)
      expected[i / live_] +=
          !is_left_out(i / live_, i % live_) && score(i / live_, i % live_) >= thresholds[i / live_] ? 1 : 0;
    EXPECT_EQ(counts, expected);
  }
}

TEST_P(ScanKernel, GivesTheSoftmaxAndItsGradient) {
  for (const InstructionSet set : instruction_sets()) {
    Reals tops(room_, -INFINITY), totals(room_), sums(room_ * width_), gradient(size_ * width_), gains = reals(room_);
    run(sum_exponentials, {array_of(tops), array_of(totals), array_of(sums, {room_, width_})}, {}, set);
    Reals logs(room_);
    for (int64_t query = 0; query < asked_; ++query) logs[query] = tops[query] + std::log(totals[query]);
    run(softmax_gradient, {array_of(gradient, {size_, width_})}, {array_of(logs), array_of(gains)}, set);

    std::vector<double> expected(size_ * width_);
    for (int64_t query = 0; query < asked_; ++query) {
      double total = 0, first_column = 0;
      for (int64_t row = 0; row < live_; ++row) {
        const double share = std::exp(static_cast<double>(score(query, row)) - logs[query]);
        total += share;
        first_column += share * rows_[row * width_];
        for (int64_t d = 0; d < width_; ++d)
          expected[row * width_ + d] += share * gains[query] * queries_[query * width_ + d];
      }
      ASSERT_NEAR(total, 1, 1e-5);
      ASSERT_NEAR(sums[query * width_] / totals[query], first_column, 2e-5);
    }
    EXPECT_THAT(gradient, testing::Pointwise(testing::FloatNear(1e-4), Reals(expected.begin(), expected.end())));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, ScanKernel, testing::Range(0, 4));

}  // namespace
}  // namespace shardwright
