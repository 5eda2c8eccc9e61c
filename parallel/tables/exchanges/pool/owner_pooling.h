// The trip of some lookups to their tables' owners and back, and the owners' update.
//
// An owner has room for every entry that it could be sent, so none is dropped. It sorts those that came by row, and
// goes through them in chunks, in a loop whose count is found at run time.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "parallel/tables/exchanges/pool/pool_layout.h"
#include "parallel/tables/stack.h"
#include "parallel/tables/update.h"

namespace shardwright {

/// An owner's entries, sorted by row.
struct OwnedEntries : RowGradients {
  bool has_gaps = false;  ///< Some that have `kNoRow` are not yet at the end.
};

/// One fusion of one group.
class OwnerPooling final : public OwnedResults {
 public:
  /// `settings` is given where the update will need each row's.
  OwnerPooling(const GroupContext& context, const FusedLookups& fusion, std::vector<LookupStack*> stacks,
               const TableSettings* settings);

  const FusedLookups& fusion() const { return fusion_; }
  const std::vector<LookupStack*>& stacks() const { return stacks_; }
  /// A result of the loop itself, so whatever uses it comes after all the reads.
  Value rounds() const { return rounds_; }

  /// For each stack, [samples, all its results side by side].
  Values bring_results() const;
  /// The cotangents of those.
  void send_cotangents(const Values& cotangents);

  // Instead of those two.
  Value owned_results() const override;
  Sizes owned_columns(const std::map<NodeId, int64_t>& starts) const override;
  void keep_cotangent(Value cotangent) override;

  bool has_cotangent() const { return cotangent_.has_value(); }
  /// For a lookup that is alone in its fusion: [samples × entries, 1].
  Value gain_gradients() const;
  /// As a stack's, from the cotangent that the owner has.
  Value gradient_magnitude() const;
  OwnedEntries entries() const;

 private:
  void send_entries(const TableSettings* settings);
  void sort_entries();
  /// The results and the rounds. `read` turns [m] row numbers into [m, width].
  Values pool(const std::function<Value(Value)>& read);
  /// Whether an entry neither is absent nor is idle.
  Value counts() const;
  int64_t result_rows() const { return context_.devices() * layout_.results * context_.local_batch(); }

  const LoweringContext& context_;
  const Group& group_;
  Rounds expected_;
  FusedLookups fusion_;
  std::vector<LookupStack*> stacks_;
  PoolLayout layout_;
  // At the owner, in the order of the rows.
  Value rows_;
  Value targets_;  ///< Among its results, which are [sender, position, sample].
  Value order_;
  std::optional<Value> gains_;
  std::optional<Value> max_norm_;
  std::optional<Value> settings_;

  std::optional<Pooled> pooled_;
  Value results_;
  Value rounds_;
  std::optional<Value> cotangent_;
};

/// Updates each row once. A row that a chunk does not finish has its gradient carried into the next.
/// `after` is as for `ExchangeLowering::update`.
Delivered update_owned(const std::vector<OwnedEntries>& fusions, const Rounds& expected, Value after,
                       const Values& state, const GroupUpdate& update);

}  // namespace shardwright
