// The `pool` exchange: all ids go to the table's owners, which pool the rows and send the results back.
#pragma once

#include "parallel/tables/exchange_rules.h"

namespace shardwright {

class PoolRules final : public ExchangeRules {
 public:
  using ExchangeRules::ExchangeRules;

  std::string refusal(const Table&, const TableLimits&, const Placement&) const override;
  Share share(const CostContext&, const Table&, const TableDemand&, const Placement&) const override;
  std::pair<double, double> rounds(const CostContext&, const GroupShape&, const GroupLoad&, bool smooth) const override;
  Usage usage(const CostContext&, const GroupShape&, const GroupLoad&, double rows, double rounds) const override;
  double temporary_bytes(const CostContext&, const GroupShape&, const GroupLoad&) const override;
  std::pair<double, double> owner_bytes(const CostContext&, const GroupShape&, const GroupLoad&) const override;
  Messages messages(const GroupTraffic&, double asked) const override;
  std::unique_ptr<ExchangeLowering> lower(const GroupContext&) const override;
};

inline constexpr PoolRules kPoolRules{{.kind = Exchange::Pool, .pools_at_owners = true}};

}  // namespace shardwright
