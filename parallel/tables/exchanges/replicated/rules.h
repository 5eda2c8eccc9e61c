// Tables of which every device has a copy. They are read locally, and all copies must get the same update.
#pragma once

#include "parallel/tables/exchanges/fetch/rules.h"

namespace shardwright {

/// Every copy receives every device's (ids, rows), in the rounds of `fetch`. So a step never costs in proportion to a
/// large table.
class AllGatherRules : public FetchRules {
 public:
  using FetchRules::FetchRules;

  Messages messages(const GroupTraffic&, double asked) const override;
  std::unique_ptr<ExchangeLowering> lower(const GroupContext&) const override;
};

/// The gradient is made dense, and summed over the devices.
class AllReduceRules final : public FetchRules {
 public:
  using FetchRules::FetchRules;

  Share share(const CostContext&, const Table&, const TableDemand&, const Placement&) const override;
  Usage usage(const CostContext&, const GroupShape&, const GroupLoad&, double rows, double rounds) const override;
  double least_temporary_bytes(const CostContext&, const GroupShape&, const Share&) const override;
  double temporary_bytes(const CostContext&, const GroupShape&, const GroupLoad&) const override;
  Messages messages(const GroupTraffic&, double asked) const override;
  std::unique_ptr<ExchangeLowering> lower(const GroupContext&) const override;
};

/// What a plan asks for. Each table then settles on one of the other two.
class ReplicatedRules final : public AllGatherRules {
 public:
  using AllGatherRules::AllGatherRules;

  std::optional<Placement> form_on(const Cluster&) const override { return Placement{.exchange = traits.kind}; }
  std::string refusal(const Table& table, const TableLimits&, const Placement&) const override {
    return table.is_on_host() ? "each row of a table in host memory would have to travel to every device" : "";
  }
};

/// A dense gradient is cheaper than (ids, rows) once a batch has as many ids as the table has rows.
constexpr Exchange settle_replicated(int64_t rows, int64_t ids_per_batch) {
  return rows <= ids_per_batch ? Exchange::AllReduce : Exchange::AllGather;
}

inline constexpr AllGatherRules kAllGatherRules{{.kind = Exchange::AllGather, .replicates = true, .is_even = true}};
inline constexpr AllReduceRules kAllReduceRules{
    {.kind = Exchange::AllReduce, .replicates = true, .is_even = true, .has_rounds = false, .reads_whole = true}};
inline constexpr ReplicatedRules kReplicatedRules{
    {.kind = Exchange::Replicated, .replicates = true, .is_even = true, .settle = settle_replicated}};

}  // namespace shardwright
