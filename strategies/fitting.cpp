#include "strategies/fitting.h"

#include <algorithm>
#include <tuple>

#include "strategies/table_search.h"

namespace shardwright {
namespace {

constexpr int kMostAttempts = 5;
/// Tables that take more of their budget than this may have been held back by it.
constexpr double kTight = 0.85;
/// Memory that is left over is worth another attempt from this share on.
constexpr double kWorthUsing = 0.03;
/// After each miss, the budget is cut by this much more than the miss.
constexpr double kCaution = 0.01;
constexpr int kMostProbes = 256;
/// The estimate of the exchanges' buffers can be off by this factor.
constexpr double kBufferError = 3;
/// As shares of the temporaries, of the arenas and of the step.
constexpr double kRoomWanted = 0.6;
constexpr double kMostRoomSought = 0.15;
constexpr double kWorthRoom = 0.02;
/// Of tables times devices. Beyond it, one more packing takes seconds.
constexpr int64_t kMostPackedAgain = 250'000;

/// With few tables there is little to trade, and a rough estimate of memory can cost the best plan. So the packings
/// that are faster than the best so far are lowered, until one fits.
void probe(const Model& model, const Step& step, const TableSpace& space, Plan plan, Contest& contest) {
  const auto capacity = static_cast<double>(plan.cluster.memory_bytes());
  const double to_beat = contest.seconds() ? contest.best()->cost.table_seconds * (1 - 1e-3) : INFINITY;
  double most_bytes = capacity;
  int probes = 0;
  for (Packed& packed : list_packings(space, capacity)) {
    const Standing& own = packed.standing;
    if (own.seconds >= to_beat || probes == kMostProbes) return;
    if (own.arena_bytes > most_bytes) continue;
    ++probes;
    plan.tables = std::move(packed.placements);
    const std::optional<int64_t> peak = contest.enter(model, step, plan);
    if (peak && static_cast<double>(*peak) <= capacity) return;
    if (!peak) continue;
    // No arenas can be larger than would fit here if the exchanges had no buffers at all.
    const double buffers = kBufferError * (own.bytes - own.arena_bytes) + kCaution * capacity;
    most_bytes = std::min(most_bytes, own.arena_bytes + buffers + capacity - static_cast<double>(*peak));
  }
}

/// The target's compiler has the last word on temporaries. So a plan that fills its devices gives way to one that has
/// room for more of them, if that is hardly slower.
void leave_room(const Model& model, const Step& step, const TableSpace& space, Contest& contest) {
  Plan plan = contest.best()->plan;
  const MemoryUse peak = contest.best()->peak();
  const auto spare = static_cast<double>(plan.cluster.memory_bytes() - peak.total());
  const double lacking = kRoomWanted * static_cast<double>(peak.temporaries) - spare;
  if (lacking <= 0 || space.tables() * space.devices() > kMostPackedAgain) return;
  const Standing now = TableBoard::seated(space, plan.tables, INFINITY).standing();
  // The packing counts the exchanges' buffers only roughly, so it may free less than it is asked to.
  for (const double freed : {lacking, 2 * lacking, 3 * lacking}) {
    if (freed > now.arena_bytes * kMostRoomSought) return;
    Packed packed = pack_tables(space, now.bytes - freed, plan.tables);
    if (packed.standing.bytes >= now.bytes) return;
    if (packed.standing.seconds > now.seconds + kWorthRoom * *contest.seconds()) continue;
    plan.tables = std::move(packed.placements);
    Contest roomier;
    if (static_cast<double>(peak.total() - roomier.enter(model, step, plan).value_or(peak.total())) < lacking) continue;
    contest.merge(std::move(roomier), -kWorthRoom);
    return;
  }
}

}  // namespace

std::optional<int64_t> Contest::enter(const Model& model, const Step& step, Plan plan) {
  Contest entry;
  std::optional<int64_t> peak;
  try {
    peak = entry.best_.emplace(partition(model, step, std::move(plan))).peak().total();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NoFit) throw;
    entry.refusal_ = std::current_exception();
  }
  merge(std::move(entry));
  return peak;
}

void Contest::merge(Contest other, double handicap) {
  const auto score = [](const Partitioned& plan, double scale) {
    return std::tuple(!plan.fits(),
                      plan.fits() ? scale * plan.cost.seconds() : static_cast<double>(plan.peak().total()));
  };
  if (other.best_ && (!best_ || score(*other.best_, 1 + handicap) < score(*best_, 1))) best_ = std::move(other.best_);
  if (!refusal_) refusal_ = other.refusal_;
}

std::optional<double> Contest::seconds() const {
  return best_ && best_->fits() ? std::optional(best_->cost.seconds()) : std::nullopt;
}

Partitioned Contest::winner() && {
  if (!best_) std::rethrow_exception(refusal_);
  return std::move(*best_);
}

Fitted fit_tables(const Model& model, const Step& step, const Cluster& cluster, const DenseSolution& dense,
                  const TableSpace& space, const Fitted* roomy) {
  Fitted result{.dense_bytes = dense.bytes};
  const auto enter = [&] {
    return result.contest.enter(model, step, {cluster, dense.mesh, result.tables, dense.strategies});
  };
  if (roomy != nullptr) {
    result.tables = roomy->tables;
    enter();
    if (result.contest.seconds() && !roomy->tight) return result;
  }
  const auto capacity = static_cast<double>(cluster.memory_bytes());
  // The estimates of the tables and of the dense part are both rough, so each lowering corrects the budget.
  double budget = capacity - std::min(dense.bytes, capacity / 2);
  int misses = 0;
  // Tables that still fit would be packed much the same again, unless this dense part leaves them more memory.
  const bool settled = result.contest.seconds() && roomy->dense_bytes - dense.bytes < kWorthUsing * capacity;
  result.tight = settled;
  for (int attempt = 0; attempt < kMostAttempts && !settled; ++attempt) {
    Packed packed = pack_tables(space, budget, result.tables);
    const bool same = attempt > 0 && packed.placements == result.tables;
    result.tight = result.tight || packed.standing.bytes > kTight * budget;
    if (same) break;
    result.tables = std::move(packed.placements);
    const std::optional<int64_t> peak = enter();
    const double spare = peak ? capacity - static_cast<double>(*peak) : -packed.standing.bytes / 2;
    const double corrected = packed.standing.bytes + spare;
    if (spare >= 0 && (!result.tight || misses > 0 || attempt > 0 || corrected < budget + kWorthUsing * capacity))
      break;
    if (spare < 0 && packed.standing.bytes > budget) break;  // They were already as small as they could be made.
    misses += spare < 0 ? 1 : 0;
    result.tight = true;
    budget = corrected - kCaution * capacity * misses * misses;
  }
  result.tight = result.tight || !result.contest.seconds();
  if (!can_list_packings(space)) {
    if (result.contest.seconds()) leave_room(model, step, space, result.contest);
  } else {
    probe(model, step, space, {cluster, dense.mesh, {}, dense.strategies}, result.contest);
  }
  if (result.contest.seconds()) result.tables = result.contest.best()->plan.tables;
  return result;
}

}  // namespace shardwright
