// Judging a model on held-out files, while it trains.
#pragma once

#include "run/common.h"

namespace shardwright {

/// The same plan and training step, with a `predict` that gives what the losses take.
Compilation compile_for_evaluation(const Compilation& compilation);

class Evaluator {
 public:
  /// It checks the files now. `compilation` is from `compile_for_evaluation`.
  Evaluator(const Compilation& compilation, const TrainOptions& options);

  const Dataset& data() const { return data_; }
  /// Reads the first rows of each file, so that most faults show before training.
  void prepare(const Learned& learned);
  /// Gives the result its `metrics` and `eval_data`. A long one is given up once `should_stop` says so, and the result
  /// is then `stopped` instead.
  void evaluate(DeviceSession& session, TrainResult& result) const;

 private:
  const Model& model_;
  const TrainOptions& options_;
  Batch shape_;
  Dataset data_;
  std::optional<Encoder> encoder_;
};

}  // namespace shardwright
