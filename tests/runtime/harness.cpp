#include "tests/runtime/harness.h"

#include <gtest/gtest.h>

#include <cmath>

#include "runtime/storage/state_map.h"

namespace shardwright {
namespace {

void poison_filler(Batch& batch) {
  for (const int64_t input : batch.inputs()) {
    for (int64_t sample = batch.samples; sample < batch.rows(); ++sample) {
      for (int64_t column = 0; column < batch.width(input); ++column) {
        const double wild_id = column % 2 == 0 ? 0 : 1e9;
        batch.set(input, sample, column, batch.dtype(input) == DType::Float32 ? NAN : wild_id);
      }
    }
  }
}

void expect_small(const Difference& difference) {
  EXPECT_LE(difference.error, Harness::kTolerance) << difference.where;
}

}  // namespace

Harness::Harness(Compilation compilation)
    : compilation_(std::move(compilation)),
      session_(compilation_, find_backend("cpu", compilation_.plan().cluster)),
      verifier_(session_, kTolerance) {
  expect_small(verifier_.check_init());
  for_each_buffer(compilation_, [&](int64_t buffer, int64_t device, const std::vector<StatePiece>& pieces) {
    const std::vector<float> values = session_.download(buffer, device);
    std::vector<float> poisoned(values.size(), NAN);
    for (const StatePiece& piece : pieces) {
      piece.for_each_row(
          [&](int64_t, int64_t offset) { std::copy_n(&values[offset], piece.width, &poisoned[offset]); });
    }
    session_.upload(buffer, device, poisoned);
  });
}

StepResult Harness::step(Batch batch) {
  poison_filler(batch);
  const StepComparison comparison = verifier_.check_step(batch);
  has_overflowed_ = comparison.overflows;
  if (!has_overflowed_) expect_small(comparison.difference);
  return comparison.result;
}

void Harness::predict(Batch batch) {
  poison_filler(batch);
  expect_small(verifier_.check_predict(batch));
}

}  // namespace shardwright
