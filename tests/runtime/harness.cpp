#include "tests/runtime/harness.h"

#include <gtest/gtest.h>

#include <cmath>

#include "graph/bfloat16.h"
#include "runtime/storage/arenas.h"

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

template <typename T>
void poison_padding(DeviceSession& session, size_t buffer, int64_t device, const std::vector<StatePiece>& pieces,
                    T nan) {
  const std::vector<std::byte> bytes = raw_state(session, buffer, device);
  std::vector<T> poisoned(bytes.size() / sizeof(T), nan);
  for (const StatePiece& piece : pieces) {
    piece.for_each_run_of(piece.box, [&](int64_t, int64_t offset, int64_t count) {
      std::copy_n(reinterpret_cast<const T*>(bytes.data()) + offset, count, &poisoned[offset]);
    });
  }
  session.state()[buffer][device] =
      session.runtime().upload({poisoned, session.compilation().layout().buffers[buffer].shape}, device);
}

}  // namespace

std::vector<std::byte> raw_state(DeviceSession& session, size_t buffer, int64_t device) {
  const StateBuffer& layout = session.compilation().layout().buffers[buffer];
  std::vector<std::byte> bytes(product(layout.shape) * byte_width(layout.dtype));
  session.runtime().download(session.state()[buffer][device], bytes);
  return bytes;
}

Harness::Harness(Compilation compilation)
    : compilation_(std::move(compilation)),
      session_(compilation_, find_backend("cpu", compilation_.plan().cluster)),
      verifier_(session_, kTolerance) {
  expect_small(verifier_.check_init());
  for (int64_t device = 0; device < compilation_.devices(); ++device) {
    const std::vector<std::vector<StatePiece>> pieces = pieces_on(compilation_, device);
    for (size_t buffer = 0; buffer < pieces.size(); ++buffer) {
      if (compilation_.layout().buffers[buffer].dtype == DType::Float32) {
        poison_padding<float>(session_, buffer, device, pieces[buffer], NAN);
      } else if (compilation_.layout().buffers[buffer].dtype == DType::UInt16) {
        poison_padding(session_, buffer, device, pieces[buffer], to_bfloat16(NAN));
      }
    }
  }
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
