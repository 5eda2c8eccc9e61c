// The forms that the search tries for each table, with all that can be known of them beforehand.
#pragma once

#include <vector>

#include "strategies/tables/linear_cost.h"

namespace shardwright {

/// One form of a table: its parts and its exchange, with the devices yet to be chosen.
struct Option {
  Placement form;
  int64_t group;
  Share share;
  LinearCost linear;
};

/// It never changes, so threads can share it. The model and the cost must outlive it.
class TableSpace {
 public:
  /// The forms of `also` are among their tables' options, whatever the candidates say.
  TableSpace(const Model& model, const TableCost& cost, std::vector<Candidates> candidates, const Cluster& cluster,
             const std::vector<std::pair<int64_t, Placement>>& also = {});

  const TableCost& cost() const { return cost_; }
  int64_t tables() const { return std::ssize(candidates_); }
  int64_t devices() const { return cost_.devices(); }
  /// Whether a packing and a lowering take so little time that the search can afford more of them.
  bool is_small() const;
  const Candidates& candidates(int64_t table) const { return candidates_[table]; }
  /// Empty only for a table that cannot stay split as it must.
  const std::vector<Option>& options(int64_t table) const { return options_[first_alike_[table]]; }
  /// The one with the form of `placement`, or null.
  const Option* find(int64_t table, const Placement& placement) const;
  /// The same, where there must be one.
  const Option& option_of(int64_t table, const Placement& placement) const;

  const std::vector<GroupShape>& groups() const { return groups_; }
  int64_t arena_of(int64_t group) const { return arena_of_[group]; }
  const std::vector<Optimizer>& arenas() const { return arenas_; }

 private:
  const TableCost& cost_;
  std::vector<Candidates> candidates_;
  Sizes first_alike_;
  std::vector<std::vector<Option>> options_;
  std::vector<GroupShape> groups_;
  Sizes arena_of_;
  std::vector<Optimizer> arenas_;
};

}  // namespace shardwright
