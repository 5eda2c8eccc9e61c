// Judging predictions, sample by sample, in bounded memory.
#pragma once

#include <memory>
#include <span>

#include "graph/model.h"
#include "shardwright/run.h"

namespace shardwright {

/// The metrics of one loss node.
class Judge {
 public:
  virtual ~Judge() = default;
  /// The node's operands, for the real samples of one batch.
  virtual void add(const std::vector<std::vector<double>>& operands) = 0;
  virtual Metrics finish() = 0;
};

/// Null where the node's operands are not a row for each sample.
std::unique_ptr<Judge> make_judge(const Model& model, const LossNode& loss, const Sizes& recall_at);

/// The area under the ROC curve, with ties counting half. It is exact for up to `capacity` distinct scores, and past
/// that their last bits are dropped.
class Auc {
 public:
  explicit Auc(size_t capacity = 1 << 19) : capacity_(capacity) {}

  void add(float score, double positive, double negative);
  /// NaN unless both classes were seen.
  double value();

 private:
  struct Bin {
    std::uint32_t key;
    double positive, negative;
  };

  void merge_bins();

  size_t capacity_;
  int dropped_bits_ = 0;
  std::vector<Bin> bins_;
};

}  // namespace shardwright
