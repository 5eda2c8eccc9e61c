#include "strategies/search.h"

#include <tbb/parallel_invoke.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "parallel/plan/legality.h"
#include "parallel/plan/state_bytes.h"
#include "strategies/dense/dense_search.h"
#include "strategies/fitting.h"
#include "strategies/in_parallel.h"
#include "strategies/savings.h"
#include "strategies/tables/bound.h"
#include "strategies/tables/relations.h"

namespace shardwright {
namespace {

/// Splitting dense layers in other ways than by sample must gain this much. The cost model knows no better.
constexpr double kWorthDeparting = 0.002;
/// A slower dense solution is tried if it frees this much of a device.
constexpr double kWorthFreeing = 0.02;
/// Pins on more than this share of the tables leave little of the plan without them.
constexpr double kMostPinned = 0.25;
/// A step of more nodes takes much time and memory to lower, so baselines are lowered in turn, and only in doubt.
constexpr size_t kMostNodesLoweredFreely = 10'000;
/// The estimate of the exchanges' buffers is never off by this factor.
constexpr double kBufferMargin = 4;

/// One way to hand the pooled results to the dense layers: by sample, or left at their owners.
class Handover {
 public:
  Handover(const Model& model, const Step& step, const Cluster& cluster, std::optional<FirstLayer> layer)
      : model_(model), step_(step), cluster_(cluster), layer_(std::move(layer)), cost_(model, step, cluster, layer_) {}

  const TableCost& cost() const { return cost_; }
  std::unique_ptr<DenseSearch> dense(const Hints& hints) const {
    return std::make_unique<DenseSearch>(model_, step_, cluster_, hints, layer_);
  }

  std::vector<Candidates> narrow(std::vector<Candidates> candidates) const {
    return keep_split(std::move(candidates), step_.graph, layer_);
  }

  /// `unhinted` is the dense solution without hints, where that is at hand. The dense layers are left out where the
  /// tables alone take `enough`.
  LowerBound bound(const DenseSolution* unhinted, double enough = INFINITY) const {
    const double tables = table_lower_bound(model_, cost_, narrow(unpinned_candidates(model_, cluster_)), cluster_);
    if (tables >= enough) return {tables, tables};
    return {tables + (unhinted != nullptr ? unhinted->bound : dense({})->solve().bound), tables};
  }

 private:
  const Model& model_;
  const Step& step_;
  const Cluster& cluster_;
  std::optional<FirstLayer> layer_;
  TableCost cost_;
};

LowerBound lesser(const LowerBound& a, const LowerBound& b) {
  return {std::min(a.seconds, b.seconds), std::min(a.table_seconds, b.table_seconds)};
}

struct Priced {
  Plan plan;
  StepCost tables;
  double state_bytes;
};

/// The step of a baseline that has the dense part of `lowered`, if it is plain that it fits and is no faster.
std::optional<double> infer_seconds(const Priced& baseline, const Partitioned& lowered) {
  const double most = baseline.state_bytes + kBufferMargin * baseline.tables.exchange_bytes +
                      static_cast<double>(lowered.peak().total());
  StepCost cost = baseline.tables;
  cost.dense_seconds = lowered.cost.dense_seconds;
  cost.hidden_seconds = lowered.cost.hidden_seconds;
  if (most > static_cast<double>(lowered.plan.cluster.memory_bytes()) || cost.seconds() < lowered.cost.seconds())
    return std::nullopt;
  return cost.seconds();
}

class Search {
 public:
  Search(const Model& model, const Step& step, const Cluster& cluster, const Hints& hints)
      : model_(model),
        step_(step),
        cluster_(cluster),
        hints_(hints),
        ways_(satisfy_relations(model, hints, find_candidates(model, hints, cluster), cluster)),
        by_sample_(model, step, cluster, std::nullopt),
        dense_(by_sample_.dense(hints)),
        plain_(dense_->plainest()) {}

  /// With each of its two exchanges, the faster first. One whose tables alone are too large is kept only if `always`.
  std::vector<Priced> price_baseline(Baseline baseline, bool always) const {
    std::vector<Priced> plans;
    for (const bool pools : {false, true}) {
      Plan plan = plain_.plan(cluster_, place_as(baseline, pools, model_, by_sample_.cost(), ways_[0]));
      if (!plans.empty() && plans[0].plan.tables == plan.tables) continue;
      const Layout layout = make_layout(model_, step_, plan);
      if (!always && state_bytes(layout) > static_cast<double>(cluster_.memory_bytes())) continue;
      StepCost tables = price_tables(model_, step_, plan, layout);
      plans.emplace_back(std::move(plan), std::move(tables), state_bytes(layout));
    }
    std::ranges::stable_sort(plans, {}, [&](const Priced& each) {
      return std::max(each.tables.table_seconds + plain_.seconds, each.tables.host_seconds);
    });
    return plans;
  }

  BestPlan lower_first_fitting(std::vector<Priced> plans) const {
    BestPlan best_plan;
    for (Priced& each : plans) {
      if (!best_plan.seconds()) best_plan.enter(model_, step_, std::move(each.plan));
    }
    return best_plan;
  }

  BestPlan simple_baseline(Baseline baseline, bool always) const {
    return lower_first_fitting(price_baseline(baseline, always));
  }

  Found run(std::optional<Baseline> only) {
    std::vector<Candidates> open = unpinned_candidates(model_, cluster_);
    double pinned = 0;
    for (size_t t = 0; t < open.size(); ++t) pinned += open[t] == ways_[0][t] ? 0 : 1;
    if (pinned > 0 && pinned <= kMostPinned * static_cast<double>(open.size())) search_unpinned(std::move(open));
    return choose(only);
  }

 private:
  bool is_dense_hinted() const { return hints_.mesh || !hints_.tensors.empty(); }

  void search_unpinned(std::vector<Candidates> open) {
    std::vector<std::vector<Candidates>> pinned = std::exchange(ways_, {std::move(open)});
    try {
      if (const Partitioned best = choose(std::nullopt).best; best.fits()) {
        unpinned_ = {best.plan.tables, layer_at_owners(step_, best.plan.dense).has_value(), best.cost.seconds(),
                     best.cost.table_seconds};
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NoFit) throw;
    }
    ways_ = std::move(pinned);
    spaces_.clear();
    separate_.clear();
  }

  Found choose(std::optional<Baseline> only) {
    const std::vector<Baseline> all = collect(baselines(), [](const auto& choice) { return choice.second; });
    std::vector<BestPlan> best_plans(all.size());
    const int64_t own_tables = position_in(all, Baseline::Separate);
    const bool is_large = step_.nodes.size() > kMostNodesLoweredFreely;
    tbb::parallel_invoke(
        [&] {
          in_parallel(size_t{0}, is_large ? 0 : all.size(), [&](size_t b) {
            if (all[b] != Baseline::Separate) best_plans[b] = simple_baseline(all[b], all[b] == only);
          });
        },
        [&] { best_plans[own_tables] = separate(); },
        [&] {
          if (std::exchange(is_solved_, true)) return;
          fastest_ = dense_->solve();
          bound_ = by_sample_.bound(is_dense_hinted() ? nullptr : &fastest_);
        });
    LowerBound bound = bound_;
    Provenance provenance{only ? word_for(baselines(), *only) : Provenance::kSearched, hints_.text};
    for (size_t b = 0; b < best_plans.size(); ++b) {
      std::optional<double>& seconds = provenance.baselines.emplace_back(baselines()[b].first, std::nullopt).second;
      if (is_large && all[b] != Baseline::Separate) {
        std::vector<Priced> plans = price_baseline(all[b], all[b] == only);
        const std::optional<Partitioned>& lowered = best_plans[own_tables].best();
        if (all[b] != only && lowered && !plans.empty()) seconds = infer_seconds(plans[0], *lowered);
        if (!seconds) best_plans[b] = lower_first_fitting(std::move(plans));
      }
      if (!seconds) seconds = best_plans[b].seconds();
    }

    // "Our best tables" are a baseline's where the packing did no better.
    std::optional<double>& separately = provenance.baselines[own_tables].second;
    for (const BestPlan& best_plan : best_plans) {
      if (best_plan.seconds()) separately = std::min(*best_plan.seconds(), separately.value_or(INFINITY));
    }
    const Baseline chosen = only.value_or(Baseline::Separate);
    BestPlan best = std::exchange(best_plans[position_in(all, chosen)], {});
    const std::optional<double> packed = best.seconds();
    if (chosen == Baseline::Separate) {
      for (BestPlan& other : best_plans) best.merge(std::move(other));
    }
    if (!only) {
      BestPlan together = joint(*dense_, fastest_, spaces_, separate_);
      if (best.seconds() != packed) together.enter(model_, step_, fastest_.plan(cluster_, best.best()->plan.tables));
      best.merge(std::move(together), kWorthDeparting);
    }
    if (std::optional<FirstLayer> layer = find_first_layer(step_)) {
      const Handover at_owners(model_, step_, cluster_, std::move(layer));
      const LowerBound own = at_owners.bound(nullptr, std::max(bound.seconds, best.seconds().value_or(INFINITY)));
      if (!only && own.seconds * (1 + kWorthDeparting) < best.seconds().value_or(INFINITY))
        best.merge(stay_split(at_owners), kWorthDeparting);
      bound = lesser(bound, own);
    }
    if (!std::isinf(bound.seconds)) provenance.bound = bound;
    return {std::move(best).winner(), std::move(provenance)};
  }

  BestPlan separate() {
    BestPlan best_plan;
    for (const std::vector<Candidates>& way : ways_) {
      Fitted& fitted = separate_.emplace_back(fit_tables(
          model_, step_, cluster_, plain_, spaces_.emplace_back(model_, by_sample_.cost(), way, cluster_), unpinned_));
      best_plan.merge(std::exchange(fitted.best_plan, {}));
    }
    return best_plan;
  }

  /// The fastest dense solution, and leaner ones for as long as memory holds the tables back.
  BestPlan joint(DenseSearch& dense, const DenseSolution& fastest, const std::deque<TableSpace>& spaces,
                 const std::vector<Fitted>& before) const {
    const auto capacity = static_cast<double>(cluster_.memory_bytes());
    BestPlan best_plan;
    bool tight = false;
    const auto complete = [&](const DenseSolution& solution) {
      tight = false;
      for (size_t way = 0; way < spaces.size(); ++way) {
        const Fitted* earlier = before.empty() ? nullptr : &before[way];
        const bool is_new = earlier == nullptr || solution.seconds * (1 + kWorthDeparting) < plain_.seconds ||
                            (earlier->tight && solution.bytes < plain_.bytes - kWorthFreeing * capacity);
        Fitted fitted = is_new ? fit_tables(model_, step_, cluster_, solution, spaces[way], unpinned_, earlier)
                               : Fitted{.tight = earlier->tight};
        tight = tight || fitted.tight;
        best_plan.merge(std::move(fitted.best_plan));
      }
    };
    complete(fastest);
    double bytes = fastest.bytes;
    for (const double price : {0.25, 4.0, 1e4}) {
      if (!tight || bytes < kWorthFreeing * capacity) break;
      const DenseSolution leaner =
          dense.solve({.per_byte = price * fastest.seconds / std::max(capacity, fastest.bytes)});
      // The tables take no less than nothing.
      if (leaner.seconds >= best_plan.seconds().value_or(INFINITY)) break;
      if (leaner.bytes > bytes - kWorthFreeing * capacity) continue;
      bytes = leaner.bytes;
      complete(leaner);
    }
    return best_plan;
  }

  BestPlan stay_split(const Handover& at_owners) const {
    std::deque<TableSpace> spaces;
    for (const std::vector<Candidates>& way : ways_) {
      const TableSpace& space = spaces.emplace_back(model_, at_owners.cost(), at_owners.narrow(way), cluster_);
      if (std::ranges::any_of(first_integers(space.tables()), [&](int64_t t) { return space.options(t).empty(); }))
        spaces.pop_back();
    }
    if (spaces.empty()) return {};
    std::unique_ptr<DenseSearch> dense;
    try {
      dense = at_owners.dense(hints_);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::BadInput) throw;
      return {};  // The hints ask for something else.
    }
    return joint(*dense, dense->solve(), spaces, {});
  }

  const Model& model_;
  const Step& step_;
  const Cluster& cluster_;
  const Hints& hints_;
  std::vector<std::vector<Candidates>> ways_;
  Handover by_sample_;
  std::unique_ptr<DenseSearch> dense_;
  DenseSolution plain_;
  bool is_solved_ = false;  ///< Whether the next two are known. No table's pin changes them.
  DenseSolution fastest_;
  LowerBound bound_;
  std::optional<Unpinned> unpinned_;
  // For each way.
  std::deque<TableSpace> spaces_;
  std::vector<Fitted> separate_;
};

Hints with_savings(Hints hints, const Savings& savings) {
  hints.micro_batches = savings.micro_batches;
  hints.recompute = savings.recompute;
  return hints;
}

/// Of a baseline that does not fit without any.
std::optional<double> seconds_with_savings(const Model& model, const Step& step, const Cluster& cluster,
                                           const Hints& hints, Baseline baseline) {
  const auto lower = [&](const Savings& savings) {
    const Hints own = with_savings(hints, savings);
    return Search(model, step, cluster, own).simple_baseline(baseline, false);
  };
  BestPlan best = lower(hints.savings());
  for (const Savings& savings : best.best() ? savings_to_try(model, step, hints, *best.best()) : std::vector<Savings>{})
    best.merge(lower(savings), kWorthDeparting);
  return best.seconds();
}

}  // namespace

Found search(const Model& model, const Step& step, const Cluster& cluster, const Hints& hints,
             std::optional<Baseline> only) {
  check_legality(model, cluster.chip);
  const auto search_with = [&](const Savings& savings) {
    return Search(model, step, cluster, with_savings(hints, savings)).run(only);
  };
  Found found = search_with(hints.savings());
  const auto without_savings = found.provenance.baselines;
  for (const Savings& savings : savings_to_try(model, step, hints, found.best)) {
    Found other = search_with(savings);
    if (is_better(other.best, found.best, kWorthDeparting)) found = std::move(other);
  }
  in_parallel(size_t{0}, without_savings.size(), [&](size_t b) {
    const Baseline baseline = baselines()[b].second;
    std::optional<double>& seconds = found.provenance.baselines[b].second;
    // A baseline that fitted without savings was the faster for it. Any other may need more of them than the plan does.
    if (without_savings[b].second) {
      seconds = without_savings[b].second;
    } else if (!only && baseline != Baseline::Separate && step.nodes.size() <= kMostNodesLoweredFreely) {
      seconds = seconds_with_savings(model, step, cluster, hints, baseline);
    }
  });
  if (cluster.chip.overlap > 0) found.provenance.bound = lower_bound(model, step, cluster);
  return found;
}

bool can_fit(const Model& model, const Step& step, const Cluster& cluster, const Hints& hints) {
  check_legality(model, cluster.chip);
  return Search(model, step, cluster, hints).simple_baseline(Baseline::RowWise, false).seconds() ||
         search(model, step, cluster, hints).best.fits();
}

std::optional<LowerBound> lower_bound(const Model& model, const Step& step, const Cluster& given) {
  // At best, all that can be hidden of the network's time is.
  Cluster cluster = given;
  const double exposed = 1 - cluster.chip.overlap;
  cluster.chip.collective_seconds *= exposed;
  cluster.chip.link_bandwidth /= exposed;
  cluster.chip.host_bandwidth /= exposed;
  LowerBound bound = Handover(model, step, cluster, std::nullopt).bound(nullptr);
  if (std::optional<FirstLayer> layer = find_first_layer(step))
    bound = lesser(bound, Handover(model, step, cluster, std::move(layer)).bound(nullptr, bound.seconds));
  return std::isinf(bound.seconds) ? std::nullopt : std::optional(bound);
}

}  // namespace shardwright
