// Completing a dense solution with tables that fit beside it. Only the lowered programs tell whether they do.
#pragma once

#include <optional>

#include "strategies/best_plan.h"
#include "strategies/dense/dense_problem.h"
#include "strategies/tables/table_space.h"

namespace shardwright {

struct Fitted {
  BestPlan best_plan;
  std::vector<Placement> tables;  ///< The best that fit, or else the last that were tried.
  bool tight = false;             ///< Whether more memory might have given faster tables.
  double dense_bytes = 0;
};

/// The plan that the search finds without the tables' pins. Pins only remove candidates, so a search that keeps them
/// starts from these tables, and has nothing left to make up for once it is as fast.
struct Unpinned {
  std::vector<Placement> tables;
  bool at_owners;
  double seconds;
  double table_seconds;
};

/// `roomy` is a result beside another dense solution. Its tables are tried first, as they are.
Fitted fit_tables(const Model& model, const Step& step, const Cluster& cluster, const DenseSolution& dense,
                  const TableSpace& space, const std::optional<Unpinned>& unpinned, const Fitted* roomy = nullptr);

}  // namespace shardwright
