// Completing a dense solution with tables that fit beside it. Only the lowered programs tell whether they do.
#pragma once

#include <exception>
#include <optional>

#include "parallel/partition.h"
#include "strategies/dense_problem.h"
#include "strategies/table_space.h"

namespace shardwright {

/// The best of the plans that it is shown: the fastest that fits, or else the smallest.
class Contest {
 public:
  /// Lowers the plan, and returns its peak memory, unless it passes a limit of the programs' addresses.
  std::optional<int64_t> enter(const Model& model, const Step& step, Plan plan);
  /// `handicap` is the share by which the other must be faster.
  void merge(Contest other, double handicap = 0);

  const std::optional<Partitioned>& best() const { return best_; }
  std::optional<double> seconds() const;
  /// Throws the first refusal, if no plan could be lowered.
  Partitioned winner() &&;

 private:
  std::optional<Partitioned> best_;
  std::exception_ptr refusal_;
};

struct Fitted {
  Contest contest;
  std::vector<Placement> tables;  ///< The best that fit, or else the last that were tried.
  bool tight = false;             ///< Whether more memory might have given faster tables.
  double dense_bytes = 0;
};

/// `roomy` is a result beside another dense solution. Its tables are tried first, as they are.
Fitted fit_tables(const Model& model, const Step& step, const Cluster& cluster, const DenseSolution& dense,
                  const TableSpace& space, const Fitted* roomy = nullptr);

}  // namespace shardwright
