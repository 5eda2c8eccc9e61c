// What the tables of a step cost: the formulas of each group's exchange, for one model on one cluster.
#pragma once

#include <vector>

#include "parallel/plan/state_bytes.h"
#include "parallel/tables/exchange_rules.h"

namespace shardwright {

class TableCost {
 public:
  TableCost(const Model& model, const Step& step, const Cluster& cluster, const std::optional<FirstLayer>& at_owners);

  const CostContext& context() const { return context_; }
  const Prices& prices() const { return prices_; }
  int64_t devices() const { return context_.devices; }
  const TableDemand& demand(int64_t table) const { return demand_[table]; }

  GroupKey key(int64_t table, const Placement& placement) const;
  GroupShape shape(const GroupKey& key) const;
  Share share(int64_t table, const Placement& placement) const;

  Rounds rounds(const GroupShape& group, const GroupLoad& load) const;
  Usage usage(const GroupShape& group, const GroupLoad& load, const Rounds& rounds) const;
  /// Near that, but without the steps in which chunks and rounds grow.
  Usage smooth_usage(const GroupShape& group, const GroupLoad& load) const;
  /// Without latency, and with no chunk part empty. It is linear in the load, and never more than `usage`.
  Usage least_usage(const GroupShape& group, const GroupLoad& load) const;
  /// It still is never more, with what is asked of this table multiplied by this.
  double least_padding(const GroupShape& group, int64_t table, Placement form) const;
  double least_temporary_bytes(int64_t table, const Placement& form) const;

  /// An optimizer that is not lazy passes over all of its arena: `bytes` with the slots.
  Usage sweep_usage(const Optimizer& optimizer, double bytes) const;
  double temporary_bytes(const GroupShape& group, const GroupLoad& load) const {
    return load.fusions.empty() ? 0 : group.rules->temporary_bytes(context_, group, load);
  }

 private:
  Usage usage_for(const GroupShape& group, const GroupLoad& load, double rows, double rounds) const;
  Usage lookup_usage(const GroupShape& group, const GroupLoad& load, double rows, double rounds) const;
  bool shares_memory(const GroupKey& key) const;

  CostContext context_;
  Prices prices_;
  std::vector<TableDemand> demand_;
  Sizes ids_;
  std::map<Optimizer, bool> settings_differ_;  ///< By `arena_kind`.
};

}  // namespace shardwright
