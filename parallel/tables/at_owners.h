// A `FirstLayer`, applied where the tables are: its matmul, and the two that make its gradients.
#pragma once

#include <vector>

#include "parallel/dense/tensors.h"
#include "parallel/tables/exchange_lowering.h"

namespace shardwright {

/// Each device has some columns of the features for the whole batch: the results of its own cells, and an equal share
/// of the columns that are not pooled.
class LayerAtOwners {
 public:
  /// `samples` is the number of real ones in the global batch. The features must have been lowered.
  LayerAtOwners(const LoweringContext& context, const DeviceData& device, const FirstLayer& layer,
                std::vector<OwnedResults*> exchanges, TensorLowering& tensors, Value samples);

  /// Gives one of the three matmuls its value.
  void lower(NodeId id);

 private:
  Value matmul(Value left, int64_t left_inner, Value right, int64_t right_inner) const;
  Value whole(NodeId id);
  Columns hand_back(Value gradient);

  const LoweringContext& context_;
  const FirstLayer& layer_;
  std::vector<OwnedResults*> exchanges_;
  TensorLowering& tensors_;
  Value real_;      ///< [global batch, 1]
  Value columns_;   ///< Which column of the features each of this device's is, or `kNoRow`.
  Value features_;  ///< [global batch, this device's columns], with zero for all padding.
};

}  // namespace shardwright
