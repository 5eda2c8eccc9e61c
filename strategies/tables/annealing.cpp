#include "strategies/tables/annealing.h"

#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>
#include <cmath>
#include <map>

#include "strategies/tables/table_moves.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

constexpr double kRoundStepsPerTable = 250;
/// As a share of all steps. A round that is cut shorter has no time to settle.
constexpr double kShortestRound = 0.05;
/// The losses that are accepted at the start and the end of a round, as shares of the time of the group that moves.
constexpr double kFirstHeat = 0.03;
constexpr double kLastHeat = 0.001;
/// The share of the time that a byte beyond the budget costs, over its share of the budget.
constexpr double kLeastFine = 0.3;
constexpr double kLastFine = 300;
/// From this share of the budget on, moves choose assignments with a price on memory, which is in the unit of the fine.
constexpr double kNearlyFull = 0.9;
constexpr double kLeastPrice = 0.01;
constexpr double kMostPrice = 1;
/// A part of the packing is left alone once this many rounds have ended with it as good as it was, and no better.
constexpr double kEnoughConfirmed = 8;
/// A round that ends with it worse counts as this much of one.
constexpr double kWorthOfAFailure = 0.2;
/// Of the tables' time. Smaller differences are none.
constexpr double kAsGood = 3e-4;
/// A packing that is this near to the sum of its tables' least costs is left as it is.
constexpr double kNearEnough = 1e-3;

/// From `first` at 0 to `last` at 1, geometrically.
double slide(double first, double last, double progress) { return first * std::pow(last / first, progress); }

class Annealer {
 public:
  Annealer(const TableSpace& space, const Budget& budget, Packed start, std::uint64_t seed)
      : space_(space),
        state_(SearchState::assigned(space, start.placements, budget)),
        mover_(space, state_, seed),
        best_{std::move(start.placements), state_.objective()},
        confirmed_(space.tables()) {}

  Packed run(double allowance, double enough) && {
    double least_total = 0;
    for (int64_t t = 0; t < space_.tables(); ++t) {
      const auto seconds = [](const Option& option) { return option.linear.seconds(); };
      least_total += least_.emplace_back(seconds(*std::ranges::min_element(space_.options(t), {}, seconds)));
    }
    enough_ = std::max(enough, least_total * (1 + kNearEnough));
    while (mover_.steps() < (1 - kShortestRound) * allowance && std::ranges::min(confirmed_) < kEnoughConfirmed &&
           !is_done())
      round(allowance - mover_.steps());
    return std::move(best_);
  }

  Packed take_parts_of(const std::vector<Placement>& other) && {
    cross(other);
    keep();
    return std::move(best_);
  }

 private:
  bool is_done() const { return best_.objective.score <= enough_; }
  int64_t group_of(int64_t table) const { return state_.group_of(table); }
  Assignment assignment_at(int64_t table, const Placement& placement) const {
    return {&space_.option_of(table, placement), placement};
  }

  void keep() { best_ = {state_.placements(), state_.objective()}; }

  /// A move starts from a table the more often, the more is lost on it and on its group.
  /// Groups that have been confirmed often sit the round out. It returns how many tables take part.
  int64_t weigh(double per_byte, bool all) {
    const auto weight = [&](int64_t t) { return state_.assignment(t).option->linear.with_memory(per_byte) + 1e-30; };
    std::map<int64_t, double> sums;
    std::map<int64_t, double> doubts;
    const double least_confirmed = std::ranges::min(confirmed_);
    for (int64_t t = 0; t < space_.tables(); ++t) {
      sums[group_of(t)] += weight(t);
      doubts[group_of(t)] = std::max(doubts[group_of(t)], std::exp2((least_confirmed - confirmed_[t]) / 2));
    }
    const double needed = all ? 0 : mover_.uniform();
    active_.clear();
    odds_.clear();
    scales_.clear();
    double total = 0;
    for (int64_t t = 0; t < space_.tables(); ++t) {
      const double waste = state_.waste(group_of(t));
      const double sum = sums[group_of(t)];
      active_.push_back(doubts[group_of(t)] >= needed);
      if (active_[t]) total += std::sqrt((1 + kNearEnough + waste / sum) * weight(t) - least_[t]);
      odds_.push_back(total);
      scales_.push_back(sum + waste);
    }
    return std::count(active_.begin(), active_.end(), true);
  }

  void step(double heat, double per_byte) {
    allow_interrupt();
    const double before = state_.objective().score;
    const int64_t first = std::ranges::lower_bound(odds_, mover_.uniform() * odds_.back()) - odds_.begin();
    const double tolerated = -heat * scales_[first] * std::log1p(-mover_.uniform());
    mover_.move(first, per_byte * std::floor(3 * mover_.uniform()));
    const Objective after = state_.objective();
    if (after.bytes <= state_.budget() && is_lower(after.score, best_.objective.score)) keep();
    mover_.finish(after.score <= before + tolerated);
  }

  void round(double allowance) {
    const Packed before = best_;
    const double unit = (best_.objective.seconds + 1e-9) / state_.budget();
    const double first_fine = slide(kLeastFine, kLastFine, mover_.uniform() * mover_.uniform());
    const bool tight = best_.objective.bytes > kNearlyFull * state_.budget();
    const double per_byte = tight ? unit * slide(kLeastPrice, kMostPrice, mover_.uniform()) : 0;
    const double length = std::min(allowance, kRoundStepsPerTable * static_cast<double>(weigh(per_byte, tight)));
    for (const double start = mover_.steps(); mover_.steps() < start + length;) {
      const double progress = (mover_.steps() - start) / length;
      state_.set_fine(unit * slide(first_fine, kLastFine, progress));
      step(slide(kFirstHeat, kLastHeat, progress), per_byte);
      if (is_done()) return;
    }
    state_.set_fine(std::nullopt);
    for (int64_t t = 0; t < space_.tables(); ++t) {
      mover_.improve(t);
      mover_.finish(true);
    }
    const std::vector<std::pair<Sizes, double>> gains = cross(before.placements);
    cross(best_.placements);
    for (const auto& [tables, gain] : gains) {
      const double share = gain / before.objective.score;
      for (const int64_t t : tables) {
        if (active_[t]) confirmed_[t] += share > kAsGood ? kWorthOfAFailure : 1;
        if (share < -kAsGood) confirmed_[t] = 0;
      }
    }
    if (!is_lower(best_.objective.score, state_.objective().score)) {
      keep();
      return;
    }
    for (int64_t t = 0; t < space_.tables(); ++t) {
      mover_.reassign(t, assignment_at(t, best_.placements[t]));
      mover_.finish(true);
    }
  }

  /// Takes each part of another packing that improves the state. It returns all parts, with what each would gain.
  std::vector<std::pair<Sizes, double>> cross(const std::vector<Placement>& other) {
    boost::disjoint_sets_with_storage<> sets(space_.groups().size());
    for (int64_t t = 0; t < space_.tables(); ++t)
      sets.union_set(static_cast<size_t>(group_of(t)), static_cast<size_t>(space_.option_of(t, other[t]).group));
    std::map<size_t, Sizes> parts;
    for (int64_t t = 0; t < space_.tables(); ++t) parts[sets.find_set(static_cast<size_t>(group_of(t)))].push_back(t);
    std::vector<std::pair<Sizes, double>> gains;
    for (const auto& [root, tables] : parts) {
      const double before = state_.objective().score;
      for (const int64_t t : tables) mover_.reassign(t, assignment_at(t, other[t]));
      gains.emplace_back(tables, before - state_.objective().score);
      mover_.finish(is_lower(state_.objective().score, before));
    }
    return gains;
  }

  const TableSpace& space_;
  SearchState state_;
  Mover mover_;
  Packed best_;
  double enough_ = 0;
  // For each table.
  std::vector<double> confirmed_;
  std::vector<bool> active_;    ///< In this round.
  std::vector<double> least_;   ///< The linear cost of its cheapest form.
  std::vector<double> odds_;    ///< Summed up to it.
  std::vector<double> scales_;  ///< The time of its group.
};

}  // namespace

Packed anneal(const TableSpace& space, const Budget& budget, Packed start, double steps, double enough,
              std::uint64_t seed) {
  return Annealer(space, budget, std::move(start), seed).run(steps, enough);
}

Packed combine(const TableSpace& space, const Budget& budget, Packed one, Packed other) {
  if (other.objective.score < one.objective.score) std::swap(one, other);
  return Annealer(space, budget, std::move(one), 0).take_parts_of(other.placements);
}

}  // namespace shardwright
