// A group on SparseCore in a program: one call looks all its tables up, and one updates them.
#pragma once

#include "parallel/tables/exchange_lowering.h"
#include "parallel/tables/exchanges/sparsecore/stack.h"

namespace shardwright {

class SparseCoreLowering final : public ExchangeLowering {
 public:
  using ExchangeLowering::ExchangeLowering;

  /// All the group's lookups come at once, since none depends on another.
  std::map<NodeId, Columns> look_up(const std::vector<NodeId>& lookups, const ColumnsOf&) override;
  Value weight_gradient(NodeId, Value) override { internal_error("weights that the host has cannot be learned"); }
  Value take_cotangents(const CotangentOf& cotangent_of, Value magnitude) override;
  Values update(const Values& state, const StepScalars& scalars, Value) override;

 private:
  /// Neighbours among the lookups whose results have one shape, so that they are rearranged together.
  struct Run {
    std::vector<NodeId> lookups;
    int64_t first_result;
    int64_t results;  ///< Of one lookup for one sample.
    int64_t width;
  };

  void stack_lookups(std::vector<NodeId> lookups);
  Value buffer(SparseCoreBuffer which) const { return buffers_[static_cast<size_t>(which)]; }
  Values operands_with(const Values& more) const;

  std::shared_ptr<const SparseCoreStack> stack_;
  std::vector<Run> runs_;
  std::vector<Port> ports_;
  Values buffers_;
  Value cotangent_;  ///< Of the lookup's result.
};

}  // namespace shardwright
