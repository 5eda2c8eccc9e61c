// Every exchange that there is.

#include <algorithm>
#include <array>

#include "parallel/tables/exchanges/fetch/rules.h"
#include "parallel/tables/exchanges/pool/rules.h"
#include "parallel/tables/exchanges/replicated/rules.h"
#include "parallel/tables/exchanges/sparsecore/rules.h"

namespace shardwright {
namespace {

constexpr auto kAllExchanges = std::to_array<const ExchangeRules*>(
    {&kFetchRules, &kPoolRules, &kReplicatedRules, &kAllGatherRules, &kAllReduceRules, &kSparseCoreRules});

}  // namespace

std::span<const ExchangeRules* const> all_exchanges() { return kAllExchanges; }

const ExchangeRules& rules_of(Exchange exchange) {
  return **std::ranges::find_if(kAllExchanges,
                                [&](const ExchangeRules* rules) { return rules->traits.kind == exchange; });
}

const ExchangeTraits& traits_of(Exchange exchange) { return rules_of(exchange).traits; }

const std::vector<Exchange>& grid_exchanges() {
  static const std::vector<Exchange> kGrids = [] {
    std::vector<Exchange> found;
    for (const ExchangeRules* rules : kAllExchanges) {
      if (!rules->traits.is_even) found.push_back(rules->traits.kind);
    }
    return found;
  }();
  return kGrids;
}

std::vector<const Trial*> all_trials() {
  std::vector<const Trial*> found;
  for (const ExchangeRules* rules : kAllExchanges) {
    if (rules->traits.trial != nullptr) found.push_back(rules->traits.trial);
  }
  return found;
}

}  // namespace shardwright
