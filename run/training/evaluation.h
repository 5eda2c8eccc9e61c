// Judging a model on held-out files, while it trains.
#pragma once

#include "data/metrics.h"
#include "run/common.h"
#include "run/retrieval/catalog.h"

namespace shardwright {

/// The same plan and training step, with a `predict` that gives what the losses take.
Compilation compile_for_evaluation(const Compilation& compilation);

/// The same outputs for a model that only predicts, and so needs no slots. `trained` is the same file with its loss.
Model model_for_evaluation(const Model& trained);

class Evaluator {
 public:
  /// It checks the files now. `compilation` is from either of those. `way_out` ends the refusal of an id that is out of
  /// range.
  Evaluator(const Compilation& compilation, const TrainOptions& options, std::string way_out = kCorrectOrAllow);

  const Dataset& data() const { return data_; }
  /// Of all the files that it reads.
  std::vector<Path> paths() const;
  /// Reads the first rows of each file, so that most faults show before training, and any catalogue.
  void prepare(const Learned& learned);
  /// Once it is prepared.
  Names metric_names() const;
  /// Gives the result its `metrics` and `eval_data`. With `may_stop`, a long one is given up once `should_stop` says
  /// so, and the result is then `stopped` instead.
  void evaluate(DeviceSession& session, TrainResult& result, bool may_stop);

 private:
  /// Tells whether there is one.
  bool fill_catalog(const LossNode& loss, const Learned& learned);
  std::vector<std::unique_ptr<Judge>> make_judges() const;
  Metrics metrics_of(const std::vector<std::unique_ptr<Judge>>& judges) const;

  const Model& model_;
  const TrainOptions& options_;
  std::string way_out_;
  std::vector<const LossNode*> losses_;
  Batch shape_;
  Dataset data_;
  std::optional<Encoder> encoder_;
  std::map<const LossNode*, Catalog> catalogs_;
  std::map<const LossNode*, Dataset> given_;  ///< Their files.
  bool has_told_of_absent_ = false;
};

}  // namespace shardwright
