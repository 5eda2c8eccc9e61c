// What the exchange of a group of tables costs. The counts follow `lowering/`, and a test holds the two together.
#pragma once

#include <vector>

#include "parallel/ir/network.h"
#include "parallel/tables/exchanges/sparsecore/stack.h"
#include "parallel/tables/group_load.h"

namespace shardwright {

/// This steers speed alone: whatever the ids are, the rounds go on until every one has been served. Where a chip has no
/// loops with a run-time count, these are the rounds, and they hold the worst case.
struct Rounds {
  int64_t chunk = 1;  ///< The rows that a device sends to one owner in a round, or under `pool` that an owner takes.
  int64_t count = 1;  ///< Expected.
};

/// What the costs need of a group, whichever tables are in it.
struct GroupShape {
  GroupKey key;
  bool learns;
  bool settings_differ;
  double lines;          ///< Of a row.
  double updated_lines;  ///< Of a row's weights and slots.
  double row_bytes;      ///< In a buffer of rows, with padding.
  double gradient_width;
  double gradient_bytes;
  double row_word;  ///< The bytes of an element on the wire: of a fetched row,
  double sum_word;  ///< and of a gradient or a pooled result.
};

class TableCost {
 public:
  TableCost(const Model& model, const Step& step, const Cluster& cluster, const std::optional<FirstLayer>& at_owners);

  const Prices& prices() const { return prices_; }
  int64_t devices() const { return devices_; }
  const TableDemand& demand(int64_t table) const { return demand_[table]; }

  GroupKey key(int64_t table, const Placement& placement) const;
  GroupShape shape(const GroupKey& key) const;
  Share share(int64_t table, const Placement& placement) const;

  Rounds rounds(const GroupShape& group, const GroupLoad& load) const;
  /// For a group on SparseCore: what the statistics expect of its fullest partition, with headroom.
  PartitionLimits limits(const Group& group, const Plan& plan, const GroupLoad& load) const;
  Usage usage(const GroupShape& group, const GroupLoad& load, const Rounds& rounds) const;
  /// Near that, but without the steps in which chunks and rounds grow.
  Usage smooth_usage(const GroupShape& group, const GroupLoad& load) const;

  /// Without latency, and with no chunk part empty. It is linear in the load, and never more than `usage`.
  Usage least_usage(const GroupShape& group, const GroupLoad& load) const;
  /// What an owner of a sharded group with that load needs from each device, and sends to each: without padding.
  std::pair<double, double> owner_bytes(const GroupShape& group, const GroupLoad& load) const;

  /// An optimizer that is not lazy passes over all of its arena: `bytes` with the slots.
  Usage sweep_usage(const Optimizer& optimizer, double bytes) const;
  /// Roughly. Only the lowered programs tell whether a plan fits.
  double temporary_bytes(const GroupShape& group, const GroupLoad& load) const;

 private:
  /// The chunk and the count, which are whole numbers unless `smooth`.
  std::pair<double, double> balance_rounds(const GroupShape& group, const GroupLoad& load, bool smooth) const;
  Usage usage_for(const GroupShape& group, const GroupLoad& load, double rows, double rounds) const;
  static double arrays_of_an_entry(const GroupShape& group, const FusedLookups& fusion);
  /// All devices learn the least or the most of their integers.
  void charge_agreement(double times, double bytes, Usage& usage) const;
  void add_local_pooling(const GroupShape& group, const GroupLoad& load, Usage& usage) const;
  void add_fetch(const GroupShape& group, const GroupLoad& load, double rows, double rounds, Usage& usage) const;
  void add_pool(const GroupShape& group, const GroupLoad& load, double rows, double rounds, Usage& usage) const;
  void add_sparsecore(const GroupShape& group, const EvenLoad& load, double times, Usage& usage) const;
  void add_fusion(const GroupShape& group, const FusedDemand& room, double times, Usage& usage) const;

  const Model& model_;
  const Chip& chip_;
  Prices prices_;
  int64_t devices_;
  int64_t local_batch_;
  bool trains_;
  LookupFusions fusions_;
  std::vector<TableDemand> demand_;
  Sizes ids_;
  std::map<Optimizer, bool> settings_differ_;  ///< By `arena_kind`.
  Collective all_to_all_;
  Collective all_gather_;
  Collective all_reduce_;
};

}  // namespace shardwright
