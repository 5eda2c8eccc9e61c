// One batch of several requests' rows on the devices. A fault that shows only there is traced to its own request.
#pragma once

#include "runtime/session.h"
#include "serving/batch_sizes.h"
#include "serving/batcher.h"

namespace shardwright::serving {

/// Hears of each run of the devices.
using BatchHandler = std::function<void(int64_t rows, double seconds)>;

/// One thread uses it at a time. `sizes` must outlive it.
class Scorer {
 public:
  Scorer(const BatchSizes& sizes, std::shared_ptr<Runtime> runtime, BatchHandler on_batch = {});

  /// For giving it its weights.
  DeviceSession& session() { return session_; }
  /// An empty batch with the model's inputs.
  const Batch& shape() const { return batches_.back(); }
  /// What a row's inputs and outputs take in a job.
  int64_t bytes_of_a_row() const;
  /// With room for its outputs.
  Job job_for(Batch inputs) const;

  /// Compiles all sizes now.
  void prepare();
  /// Runs each size once on made-up samples, and returns the share of those that have a NaN among their outputs.
  double warm_up();
  /// As a `Batcher::Run`.
  void run(std::span<const JobRows> all);

 private:
  /// `all` are followed by filler, in the smallest batch that holds them.
  Prediction predict(std::span<const JobRows> all);
  bool has_bad_ids(const Prediction& prediction) const;
  /// Of the first output that has one among those samples: its number, and the sample.
  std::optional<std::pair<size_t, int64_t>> find_nan(const Prediction& prediction, Range samples) const;
  [[noreturn]] void refuse_ids(JobRows rows);

  const BatchSizes& sizes_;
  const Model& model_;
  DeviceSession session_;
  BatchHandler on_batch_;
  std::vector<Batch> batches_;  ///< For each size.
  Sizes row_bytes_;             ///< For each output.
};

}  // namespace shardwright::serving
