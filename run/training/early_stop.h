// Ending a run once its held-out metric has stopped getting better.
#pragma once

#include "checkpoint/index.h"
#include "run/common.h"

namespace shardwright {

/// All that it knows is in `best`, which checkpoints keep.
class EarlyStop {
 public:
  /// `names` are those of the metrics, and `data` describes what they are measured on. A `best` that was judged
  /// otherwise is forgotten.
  EarlyStop(const TrainOptions& options, const Names& names, const std::string& data, std::optional<BestSoFar>& best);

  /// Takes the evaluation after that step, unless it has had it. Tells whether it is the best so far.
  bool note(int64_t step, const Metrics& metrics);
  bool has_judged(int64_t step) const { return best_ && best_->last_step == step; }
  bool has_forgotten() const { return has_forgotten_; }
  bool is_over() const { return best_ && best_->misses >= options_.patience; }
  void report(TrainResult& result) const;

 private:
  /// Higher is better.
  double merit(const Metrics& metrics) const;

  const TrainOptions& options_;
  std::optional<BestSoFar>& best_;
  std::string name_;
  std::string goal_;
  double sign_ = 1;
  bool has_forgotten_ = false;
};

}  // namespace shardwright
