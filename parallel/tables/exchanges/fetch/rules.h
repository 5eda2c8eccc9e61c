// The `fetch` exchange: a device asks each owner for the distinct rows that its samples need, and pools them itself.
#pragma once

#include "parallel/tables/exchange_rules.h"

namespace shardwright {

/// With `traits.replicates`, each device is its own owner, and sends its updates to all.
class FetchRules : public ExchangeRules {
 public:
  using ExchangeRules::ExchangeRules;

  std::pair<double, double> rounds(const CostContext&, const GroupShape&, const GroupLoad&, bool smooth) const override;
  double least_padding(const CostContext&, const GroupShape&, const Share& whole) const override;
  Usage usage(const CostContext&, const GroupShape&, const GroupLoad&, double rows, double rounds) const override;
  double temporary_bytes(const CostContext&, const GroupShape&, const GroupLoad&) const override;
  std::pair<double, double> owner_bytes(const CostContext&, const GroupShape&, const GroupLoad&) const override;
  Messages messages(const GroupTraffic&, double asked) const override;
  std::unique_ptr<ExchangeLowering> lower(const GroupContext&) const override;
};

inline constexpr FetchRules kFetchRules{{.kind = Exchange::Fetch}};

}  // namespace shardwright
