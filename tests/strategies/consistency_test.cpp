// The planner's answers against each other, on random models of every precision and optimizer.

#include <algorithm>
#include <random>

#include "driver/no_fit.h"
#include "graph/loading/load.h"
#include "tests/helpers.h"
#include "tests/strategies/random_recommender.h"

namespace shardwright {
namespace {

constexpr double kRounding = 1 + 1e-9;
constexpr double kMostPinGain = 0.005;
/// A case plans its model some twenty times, so it counts as several seeds of the other sweeps.
constexpr int kSeedsPerCase = 15;
constexpr int kFewestCases = 4;

class Consistency : public testing::TestWithParam<int> {
 protected:
  Consistency() : Consistency(random_recommender(GetParam(), GetParam() % 2 == 0 ? 6 : 14)) {}
  explicit Consistency(const RandomRecommender& made)
      : model_(load_model(made.model, "m")), step_(make_step(model_)), cluster_(made.cluster) {}

  void TearDown() override {
    if (HasFailure()) fmt::print("{} with {} bytes:\n{}\n", cluster_.name(), cluster_.memory_bytes(), model_.text);
  }

  Found plan(const Hints& hints, std::optional<Baseline> only = std::nullopt) const {
    return search(model_, step_, cluster_, hints, only);
  }
  Found plan(std::optional<Baseline> only = std::nullopt) const { return plan(model_hints(model_), only); }

  /// Leaves each device from `least` to `most` times what it needs if all tables are split by rows.
  void limit_memory(double least, double most) {
    Hints hints = model_hints(model_);
    for (TableHint& table : hints.tables) table.pin = {.kind = PinKind::Row, .exchange = Exchange::Fetch};
    const auto need = static_cast<double>(plan(hints, Baseline::RowWise).best.peak().total());
    const double share = least + (most - least) * static_cast<double>(random_() % 100) / 100;
    cluster_.memory_override = static_cast<int64_t>(share * need);
  }

  /// The plans under some pins of one table each. A pin that the table cannot take is left out.
  std::vector<std::pair<std::string, Partitioned>> pinned_plans(int count) {
    const Choices<Pin> pins = {{"replicated", {.kind = PinKind::Replicated}},
                               {"table", {.kind = PinKind::Table}},
                               {"row", {.kind = PinKind::Row}},
                               {"column", {.kind = PinKind::Column}},
                               {"fetch", {.kind = PinKind::Grid, .exchange = Exchange::Fetch}},
                               {"pool", {.kind = PinKind::Grid, .exchange = Exchange::Pool}},
                               {"two column parts", {.kind = PinKind::Grid, .column_parts = 2}}};
    std::vector<std::pair<std::string, Partitioned>> plans;
    for (; count > 0; --count) {
      const size_t table = random_() % model_.tables.size();
      const auto& [name, pin] = pins[random_() % pins.size()];
      if (model_.tables[table].needs_whole_rows() && (pin.kind == PinKind::Column || pin.column_parts)) continue;
      Hints hints = model_hints(model_);
      hints.tables[table].pin = pin;
      plans.emplace_back(fmt::format("t{} pinned to {}", table, name), plan(hints).best);
    }
    return plans;
  }

  static void expect_bound_below(const Found& free, const Partitioned& other) {
    if (!other.fits()) return;
    ASSERT_TRUE(free.provenance.bound);
    const LowerBound bound = free.provenance.bound.value_or(LowerBound());
    EXPECT_LE(bound.seconds, other.cost.seconds() * kRounding);
    EXPECT_LE(bound.table_seconds, other.cost.table_seconds * kRounding);
  }

  void expect_no_pin_beats_the_search() {
    const Found free = plan();
    expect_bound_below(free, free.best);
    for (const auto& [pin, pinned] : pinned_plans(3)) {
      SCOPED_TRACE(pin);
      expect_bound_below(free, pinned);
      if (!pinned.fits()) continue;
      ASSERT_TRUE(free.best.fits());
      EXPECT_GE(pinned.cost.seconds() / free.best.cost.seconds(), 1 - kMostPinGain);
    }
  }

  Model model_;
  Step step_;
  Cluster cluster_;
  std::mt19937_64 random_{static_cast<std::uint64_t>(GetParam()) + 999};
};

TEST_P(Consistency, NoPinBeatsTheSearchWithMemoryToSpare) { expect_no_pin_beats_the_search(); }

TEST_P(Consistency, NoPinBeatsTheSearchWhereMemoryIsShort) {
  limit_memory(1, 1.3);
  expect_no_pin_beats_the_search();
}

TEST_P(Consistency, WhereNoPlanFitsNoPinnedOneDoes) {
  limit_memory(0.9, 1);
  const Found free = plan();
  EXPECT_EQ(can_fit(model_, step_, cluster_, model_hints(model_)), free.best.fits());
  if (free.best.fits()) return;
  for (const auto& [pin, pinned] : pinned_plans(3)) EXPECT_FALSE(pinned.fits()) << pin;
}

TEST_P(Consistency, ABaselineHasAStepJustWhereItFitsAndLiesAboveTheSearchAndTheBound) {
  limit_memory(0.95, 2);
  const Found free = plan();
  for (size_t b = 0; b < baselines().size(); ++b) {
    SCOPED_TRACE(baselines()[b].first);
    const Partitioned own = plan(baselines()[b].second).best;
    const std::optional<double> listed = free.provenance.baselines[b].second;
    EXPECT_EQ(listed, own.fits() ? std::optional(own.cost.seconds()) : std::nullopt);
    expect_bound_below(free, own);
    if (!own.fits()) continue;
    ASSERT_TRUE(free.best.fits());
    EXPECT_LE(free.best.cost.seconds(), own.cost.seconds());
  }
}

TEST_P(Consistency, TheBoundIsBelowAnyGridOnAnyDevices) {
  const Found free = plan();
  const std::vector<Candidates> candidates = unpinned_candidates(model_, cluster_);
  const int64_t devices = cluster_.devices();
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random_() % most); };
  for (size_t t = 0; t < model_.tables.size(); ++t) {
    const Placement form{.row_parts = up_to(2 * devices),
                         .column_parts = up_to(3),
                         .exchange = up_to(2) == 1 ? Exchange::Pool : Exchange::Fetch};
    if (!allows(model_.tables[t], candidates[t], form, kInt64Max)) continue;
    Sizes chosen(form.cells());
    for (int64_t& device : chosen) device = up_to(devices) - 1;
    Plan edited = free.best.plan;
    if (layer_at_owners(step_, edited.dense) && !can_stay_split(model_.tables[t], form)) continue;
    edited.tables[t] = place_on(form, chosen, devices);
    expect_bound_below(free, partition(model_, step_, edited));
  }
}

TEST_P(Consistency, ARefusalOffersBfloat16JustWhereThatFits) {
  // No plan holds the tables in less than their own bytes.
  cluster_.memory_override = static_cast<int64_t>(0.99 * table_bytes(model_)) / cluster_.devices();
  Model halved = model_;
  for (Table& table : halved.tables) table.bfloat16 = table.optimizer.lazy && !cluster_.chip.refuses.integer_scatters;
  const bool fits = search(halved, step_, cluster_, model_hints(halved)).best.fits();
  const std::string message =
      refusal([&] { refuse_as_too_large(model_, cluster_, model_hints(model_), std::nullopt, {}); }, ErrorKind::NoFit);
  const bool offered = message.find("in bfloat16") != std::string::npos &&
                       message.find("in bfloat16 and rowwise_adagrad") == std::string::npos;
  EXPECT_EQ(offered, fits) << message;
}

INSTANTIATE_TEST_SUITE_P(Seeds, Consistency, testing::Range(0, std::max(kFewestCases, case_count(0) / kSeedsPerCase)));

}  // namespace
}  // namespace shardwright
