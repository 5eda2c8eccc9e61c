// The dense tensors' share of a program: each node under its strategy, with reshards between them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "parallel/blocks/columns.h"
#include "parallel/dense/reshard.h"
#include "parallel/plan/context.h"

namespace shardwright {

class TensorLowering {
 public:
  /// `samples` is the number of real ones in the global batch. `nodes` are all that will be lowered.
  TensorLowering(const LoweringContext& context, const DeviceData& device, const NodeMap<Strategy>& strategies,
                 Value samples, const std::vector<NodeId>& nodes, Mode mode);

  /// Gives a node its value, in the sharding that its strategy makes.
  void bind(NodeId id, Value value);
  /// The same for a node whose samples are split over all devices.
  void bind(NodeId id, Columns columns);
  bool has(NodeId id) const { return tensors_[id].value || tensors_[id].columns; }

  /// Its inputs must have their values.
  void lower(NodeId id);

  /// A reshard is emitted once, and shared by all who need it.
  Value value(NodeId id, const Sharding& wanted);
  /// This device's part in some sharding that needs no new reshard, with its sum finished if it has been anywhere.
  Value at_hand(NodeId id);
  /// The value of `yes` if the scalar `condition` holds, and else that of `no`, which must be there as it is `wanted`.
  Value either(Value condition, NodeId yes, NodeId no, const Sharding& wanted);
  /// With its samples split over all devices, as [samples, elements of a sample].
  Columns columns(NodeId id);
  /// The values of `ids` side by side. Sums are taken after the joining, so their number does not grow with `ids`.
  Value side_by_side(const std::vector<NodeId>& ids);

 private:
  struct Tensor {
    Sharding sharding;
    std::optional<Value> value;
    std::optional<Columns> columns;
    std::map<Sharding, Value> resharded;
    Sizes zeroed_axes;  ///< The batch axes along which its filler samples are known to be zero.
  };

  const Graph& graph() const { return context_.step.graph; }
  Sharding by_sample(NodeId id) const { return Sharding::by_device(graph()[id].type.rank(), context_.plan.mesh); }
  NodeSharding shard(NodeId id) const { return shard_node(graph(), graph()[id], strategies_[id], context_.plan.mesh); }
  /// Keeps a tensor as it was made, or where its strategy holds it.
  void keep(NodeId id, Tensor made);
  Value move(Value x, const ReshardStep& step) const;
  std::optional<Columns> as_columns(NodeId id, const NodeSharding& shardings);
  /// Samples that only fill up a batch may hold anything, even NaN. A reduction over the batch must not see them.
  Value hide_filler_samples(Value value, const TensorType& type, const Sharding& sharding, const Sizes& axes,
                            Reduction reduction) const;

  const LoweringContext& context_;
  const DeviceData& device_;
  const NodeMap<Strategy>& strategies_;
  Value samples_;
  Mode mode_;
  Builder& builder_ = *samples_.builder;
  Resharder resharder_{context_.plan.mesh, context_.plan.cluster};
  NodeMap<Tensor> tensors_{graph()};
  /// The batch axes that some user sums over. Zeroing the filler where a value is made saves a second copy of it.
  NodeMap<Sizes> summed_axes_{graph()};
};

}  // namespace shardwright
