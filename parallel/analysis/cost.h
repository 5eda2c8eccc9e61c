// The time that a step is predicted to take: a list of work, priced by the chip's coefficients.
//
// The search, the baselines and the lower bound all use this one model, through its two halves in `table_cost.h` and
// `dense_cost.h`.
#pragma once

#include <vector>

#include "parallel/tables/cache_model.h"
#include "parallel/tables/table_cost.h"

namespace shardwright {

/// One device's, in one step.
struct Work {
  Resource resource;
  double amount;
  Cause cause;
};

struct StepCost {
  std::vector<Work> work;             ///< One entry for each pair of cause and resource.
  std::vector<GroupTraffic> traffic;  ///< For each group of the layout.
  std::vector<CacheTraffic> caches;   ///< For each table.
  double table_seconds = 0;
  double dense_seconds = 0;
  double exchange_bytes = 0;  ///< Roughly, of the buffers of all groups together.

  double hidden_seconds = 0;  ///< Of those, what collectives spend beside other work. Only the lowered program tells.
  double host_seconds = 0;    ///< The host takes them for the next batch, while the devices work on this one.

  double device_seconds() const { return table_seconds + dense_seconds - hidden_seconds; }
  double seconds() const { return std::max(device_seconds(), host_seconds); }
};

StepCost price_step(const Model& model, const Step& step, const Plan& plan, const Layout& layout);

/// The tables' part of that alone.
StepCost price_tables(const Model& model, const Step& step, const Plan& plan, const Layout& layout);

/// What the tables' exchanges ask of one device as an owner. All devices run one program, which is sized for the
/// busiest, so the others spend the difference on padding.
struct OwnerLoad {
  double idle_seconds = 0;
  double bytes_from_each = 0;  ///< Ids and gradients that it is expected to receive from each device,
  double bytes_to_each = 0;    ///< and the rows or pooled results that it sends back.
};

std::vector<OwnerLoad> owner_loads(const Model& model, const Step& step, const Plan& plan, const Layout& layout);

}  // namespace shardwright
