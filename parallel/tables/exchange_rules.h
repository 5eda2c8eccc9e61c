// An exchange: one way for a table's rows to reach the samples, and for its gradients to reach the rows.
//
// Each has a folder in exchanges/ and a line in exchanges/list.cpp. Nothing else needs to know which there are.
#pragma once

#include <memory>
#include <span>

#include "parallel/tables/group_cost.h"

namespace shardwright {

class ExchangeLowering;
struct GroupContext;

/// What a device sends or receives for a group, as its file in a compiled folder says.
struct Message {
  std::string_view what;
  std::optional<double> rows = {};  ///< If absent, they are `GroupTraffic::rows_per_owner`.
};

struct Messages {
  std::vector<Message> sends;
  std::vector<Message> receives;
};

class ExchangeRules {
 public:
  constexpr explicit ExchangeRules(const ExchangeTraits& own) : traits(own) {}

  const ExchangeTraits traits;

  // Legality. A form is a placement whose devices are yet to be chosen.

  /// Of an even exchange: its one form, if the search may choose it on that cluster.
  virtual std::optional<Placement> form_on(const Cluster&) const { return std::nullopt; }
  /// Why that form would not give the results of every other plan, or nothing if it would.
  virtual std::string refusal(const Table&, const TableLimits&, const Placement& /*form*/) const { return ""; }

  // Cost. These are formulas, since the search cannot lower each candidate. tests/parallel/usage_test.cpp holds them
  // against counts made from the lowered programs.

  /// What one table adds to the load of its group.
  virtual Share share(const CostContext& context, const Table& table, const TableDemand& demand,
                      const Placement& placement) const {
    return grid_share(context, table, demand, placement);
  }
  /// As `balance_rounds` gives them.
  virtual std::pair<double, double> rounds(const CostContext&, const GroupShape&, const GroupLoad&,
                                           bool smooth) const = 0;
  /// However a table is cut, its rounds have this many rows for each that is asked for. `whole` is its unsplit share.
  virtual double least_padding(const CostContext&, const GroupShape&, const Share& /*whole*/) const { return 1; }
  /// `rows` are those of all `rounds`. With no rounds it has no latency, and must then be linear in the load, which the
  /// lower bound relies on.
  virtual Usage usage(const CostContext&, const GroupShape&, const GroupLoad&, double rows, double rounds) const = 0;
  /// Roughly. Only the lowered programs tell whether a plan fits.
  virtual double temporary_bytes(const CostContext&, const GroupShape&, const GroupLoad&) const = 0;
  /// No program needs less for a table with this share.
  virtual double least_temporary_bytes(const CostContext&, const GroupShape&, const Share&) const { return 0; }
  /// What an owner with that load needs from each device, and sends to each, without padding.
  virtual std::pair<double, double> owner_bytes(const CostContext&, const GroupShape&, const GroupLoad&) const = 0;
  /// `asked` is what the device is asked for as an owner.
  virtual Messages messages(const GroupTraffic&, double asked) const = 0;

  // Lowering.

  virtual std::unique_ptr<ExchangeLowering> lower(const GroupContext& context) const = 0;

 protected:
  ~ExchangeRules() = default;
};

/// In the order in which the search tries them.
std::span<const ExchangeRules* const> all_exchanges();
const ExchangeRules& rules_of(Exchange exchange);
/// Those that are not even.
const std::vector<Exchange>& grid_exchanges();
std::vector<const Trial*> all_trials();

}  // namespace shardwright
