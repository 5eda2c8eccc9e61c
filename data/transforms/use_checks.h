// Checking samples against what the model does with them, before they reach a device.
#pragma once

#include <optional>

#include "arrays/batch.h"
#include "data/dataset.h"
#include "data/spelling.h"
#include "graph/analysis/conversions.h"

namespace shardwright {

/// What samples are read for. Only the uses that lead there are checked.
enum class Purpose { Counting, Outputs, Loss, Metrics };

/// Labels, classes, probabilities and indices must lie in their ranges, and integers must survive their conversions.
/// That holds for inputs, and for whatever the model computes from one sample's inputs alone, such as a column of
/// several labels. Threads may share it.
class UseChecks {
 public:
  /// For the uses that read only inputs of `shape`. Weights of the first `Spelling` were trained on rounded integers,
  /// and go on with those.
  UseChecks(const Dataset& data, const Batch& shape, Purpose purpose, Spelling spelling);

  /// Refuses the first sample that is wrong. `batch` has the chunk's samples.
  void check(const Batch& batch, Chunk& chunk) const;

  enum class Rule { BinaryLabel, Class, ClassProbability, SamplingProbability, MetricWeight, Index, FloatAsId };

  struct Use {
    Rule rule;
    NodeId value;
    std::string user;
    int64_t size = 0;  ///< The number of classes, or of positions.
    /// Where this node is `ignored`, as a weight of 0 is, the value counts for nothing.
    std::optional<NodeId> guard = {};
    double ignored = 0;
  };

 private:
  class Values;

  const Model& model() const { return smaller_ ? *smaller_ : data_.model(); }
  void find_uses(const Batch& shape);
  [[noreturn]] void refuse(const Use& use, double value, Origin origin, int64_t position) const;

  const Dataset& data_;
  Purpose purpose_;
  bool checks_conversions_;
  /// The model with a chunk as its batch, where something must be computed and its own batch is larger.
  std::shared_ptr<const Model> smaller_;
  std::vector<Use> uses_;
  ConversionCheck conversions_;
};

}  // namespace shardwright
