// Learning rates.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/expr.h"
#include "support/json_field.h"

namespace shardwright {

/// A constant, a schedule, or a number that is given at run time.
struct Rate {
  double constant = 0;
  std::vector<std::pair<double, double>> schedule;  ///< (finished updates, rate), with straight lines between.
  std::string input;

  bool varies() const { return !schedule.empty() || !input.empty(); }
  auto operator<=>(const Rate&) const = default;
};

/// With `divides`, it may not be 0.
Rate read_rate(const Field& field, bool divides);

/// A scalar, for a rate that is not an input. `steps_done` is an integer.
Expr scheduled_rate(const Rate& rate, Expr steps_done);

}  // namespace shardwright
