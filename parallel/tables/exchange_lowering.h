// One group's share of a program, as its exchange emits it.
#pragma once

#include <map>

#include "parallel/blocks/columns.h"
#include "parallel/tables/group_cost.h"
#include "parallel/tables/update.h"

namespace shardwright {

/// Gives a lookup's operand on this device as [samples, elements of a sample].
using ColumnsOf = std::function<Columns(NodeId lookup, size_t operand)>;
/// Gives the cotangents of some lookups, side by side.
using CotangentOf = std::function<Value(const std::vector<NodeId>&)>;

struct GroupContext {
  const LoweringContext& step;
  const DeviceData& device;
  const LookupFusions& fusions;
  Builder& builder;
  Mode mode;
  Value real;           ///< [samples, 1]: which samples count.
  Value zero;           ///< An int32.
  Value& out_of_range;  ///< The count of such ids in all groups. An exchange adds its own.

  int64_t number;
  const Group& group;
  const GroupTraffic& traffic;
  Value weights;  ///< Of its arena.
  Values ids;     ///< Its two buffers of them, if it `keeps_ids`.

  RowStore store() const { return device.store(number, false); }
};

/// Pooled results that stay on their owner's device, for a `FirstLayer`.
class OwnedResults {
 public:
  virtual ~OwnedResults() = default;

  /// [global batch, columns]
  virtual Value owned_results() const = 0;
  /// For each device in turn, which column of the layer's features each of those is, or `kNoRow`. `starts` has the
  /// first column of each lookup.
  virtual Sizes owned_columns(const std::map<NodeId, int64_t>& starts) const = 0;
  virtual void keep_cotangent(Value cotangent) = 0;
};

/// A program calls `look_up` once for each stage that has the group. One that trains goes on in the order below.
class ExchangeLowering {
 public:
  explicit ExchangeLowering(const GroupContext& context)
      : context_(context), lookup_rounds_(context.zero), update_rounds_(context.zero) {}
  virtual ~ExchangeLowering() = default;

  /// No lookup depends on another. Zeros stand for results that stay at the owners,
  virtual std::map<NodeId, Columns> look_up(const std::vector<NodeId>& lookups, const ColumnsOf& columns_of) = 0;
  /// and this has them.
  virtual std::vector<OwnedResults*> at_owners() { return {}; }

  /// Of a lookup whose weights are learned.
  virtual Value weight_gradient(NodeId lookup, Value cotangent) = 0;
  /// Adds to `magnitude` this device's share of the magnitudes of all the terms of the tables' gradients.
  virtual Value take_cotangents(const CotangentOf& cotangent_of, Value magnitude) = 0;
  /// Updates each row once, for all its lookups. `state` is as for a `GroupUpdate`. It writes only once the integer
  /// `after`, which is not negative, is known: that orders it after all lookups, so XLA need not copy the state.
  virtual Values update(const Values& state, const StepScalars& scalars, Value after) = 0;

  const GroupContext& context() const { return context_; }
  /// Whatever uses it comes after all the group's reads.
  Value lookup_rounds() const { return lookup_rounds_; }
  Value update_rounds() const { return update_rounds_; }

 protected:
  GroupContext context_;
  Value lookup_rounds_;
  Value update_rounds_;
};

/// What a loop of updates leaves.
struct Delivered {
  Values state;
  Value rounds;
};

}  // namespace shardwright
