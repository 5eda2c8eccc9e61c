// What one table costs at the least, whatever else shares its group. It guides the search, and makes the bound.
#pragma once

#include <array>

#include "parallel/tables/table_cost.h"
#include "strategies/pins.h"

namespace shardwright {

/// In seconds. The tables of a plan cost at least their `even`s, and the larger of all `mean`s and any one `peak`.
struct LinearCost {
  double even = 0;     ///< On every device.
  double mean = 0;     ///< The work of its cells, if it could be spread over all devices.
  double peak = 0;     ///< The work of its busiest cell,
  double entries = 0;  ///< and the parts of that for its room under `pool`.
  double results = 0;
  double cell_bytes = 0;
  double mean_bytes = 0;

  double seconds() const { return even + mean; }
  /// The same, where a byte of memory costs `per_byte` seconds.
  double with_memory(double per_byte) const { return seconds() + per_byte * mean_bytes; }
};

/// The same work, apart for each load by which a group waits for its fullest device: what is asked of an owner, its
/// room for entries, and its room for results. Sweeps are left out, and the padding of rounds is counted.
struct LoadSeconds {
  using Each = std::array<double, 3>;

  Each mean{};
  Each peak{};
};

/// Prices one table's forms that have the same exchange and column parts.
class LinearPricer {
 public:
  LinearPricer(const Model& model, const TableCost& cost, int64_t table, const Placement& form, int64_t lanes);

  Exchange exchange() const { return exchange_; }
  /// No group with that exchange waits less for its collectives.
  double latency() const { return latency_; }
  LinearCost price(const Placement& form) const;
  LoadSeconds by_load(const Placement& form) const;

 private:
  const Table& table_;
  const TableCost& cost_;
  int64_t index_;
  int64_t lanes_;
  Exchange exchange_;
  LinearCost fixed_;
  double per_asked_;
  double padding_;
  double per_byte_;
  double latency_;
};

/// For each table, the first one that costs the same in every form and has the same candidates.
Sizes first_alike(const Model& model, const TableCost& cost, const std::vector<Candidates>& candidates);

}  // namespace shardwright
