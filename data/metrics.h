// Judging predictions, sample by sample, in bounded memory.
#pragma once

#include <memory>

#include "graph/model.h"
#include "shardwright/run.h"

namespace shardwright {

using Operands = std::vector<std::vector<double>>;

/// What a loss node takes, for the real samples of one batch.
struct Judged {
  int64_t samples = 0;
  Operands operands;
  /// The ids of `in_batch_softmax`, which a double may not hold.
  Sizes ids = {};
  /// For `in_batch_softmax` without ids: for each item, a hash of the inputs that it is made from.
  std::vector<std::uint64_t> marks = {};
  std::vector<std::uint64_t> groups = {};  ///< For each sample, a hash of the value that it is grouped by.

  /// Of example i of `count`.
  int64_t sample_of(size_t i, size_t count) const { return static_cast<int64_t>(i / (count / samples)); }
};

/// The metrics of one loss node.
class Judge {
 public:
  virtual ~Judge() = default;
  /// Stops at the first sample that counts and has a value that is not finite, and returns it.
  virtual std::optional<int64_t> add(const Judged& batch) = 0;
  virtual Metrics finish() = 0;
};

/// Null where the node's operands are not a row for each sample.
std::unique_ptr<Judge> make_judge(const Model& model, const LossNode& loss, const Sizes& recall_at,
                                  bool has_groups = false);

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
