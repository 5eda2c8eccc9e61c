// The `sparsecore` exchange: one call looks a stack of tables up, and one updates it. The rest happens inside them.
#pragma once

#include <map>

#include "parallel/ir/columns.h"
#include "parallel/tables/update.h"

namespace shardwright {

class SparseCoreExchange {
 public:
  /// `lookups` are all that the program has of the group.
  SparseCoreExchange(const LoweringContext& context, Builder& builder, int64_t group, std::vector<NodeId> lookups);

  std::map<NodeId, Columns> look_up(Value table) const;
  /// As `TableLowering`'s.
  Value take_cotangents(const std::function<Value(const std::vector<NodeId>&)>& cotangent_of);
  /// `state` is the arena's weights and slots.
  Values update(const Values& state, const StepScalars& scalars) const;

  Value minibatches() const { return buffer(SparseCoreBuffer::Minibatches); }
  Value out_of_range() const { return reshape(buffer(SparseCoreBuffer::OutOfRange), {}); }

 private:
  /// Neighbours among the lookups whose results have one shape, so that they are rearranged together.
  struct Run {
    std::vector<NodeId> lookups;
    int64_t first_result;
    int64_t results;  ///< Of one lookup for one sample.
    int64_t width;
  };

  Value buffer(SparseCoreBuffer which) const { return buffers_[static_cast<size_t>(which)]; }
  Values operands_with(const Values& more) const;

  const LoweringContext& context_;
  Builder& builder_;
  const Group& group_;
  std::shared_ptr<const SparseCoreStack> stack_;
  std::vector<Run> runs_;
  std::vector<Port> ports_;
  Values buffers_;
  Value cotangent_;  ///< Of the lookup's result.
};

}  // namespace shardwright
