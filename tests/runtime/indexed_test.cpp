// The host's indexes by themselves, against plain dictionaries.

#include <random>
#include <set>
#include <unordered_map>

#include "graph/reference/key_dictionary.h"
#include "parallel/tables/cache_model.h"
#include "runtime/storage/indexed.h"
#include "tests/compiling.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

TEST(KeyMap, AgreesWithAPlainMapAsItGrowsAndSplits) {
  std::mt19937_64 random(1);
  KeyMap map;
  std::unordered_map<int64_t, int64_t> expected;
  Sizes keys = {0, -1, kInt64Max, -kInt64Max - 1};
  while (keys.size() < 400'000)
    keys.push_back(static_cast<int64_t>(keys.size() % 2 == 0 ? random() : keys.size() << 32));
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    map.add(keys[i], expected[keys[i]] = i);
    if (const int64_t gone = keys[random() % (i + 1)]; i % 3 == 0 && expected.erase(gone) > 0) map.erase(gone);
  }
  Sizes found(keys.size());
  map.find_all(keys, found);
  EXPECT_EQ(map.size(), expected.size());
  EXPECT_TRUE(found ==
              collect(keys, [&](int64_t key) { return expected.contains(key) ? expected[key] : KeyMap::kAbsent; }));
}

class RandomKeys : public testing::TestWithParam<int> {};

/// Up to two steps are open at a time, and some are taken back.
TEST_P(RandomKeys, FollowTheDictionaryAndNeverShareARow) {
  constexpr int64_t kBatch = 12;
  std::mt19937_64 random(GetParam());
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const Keyed settings{kBatch + below(30), 1 + below(3), below(2) == 0 ? 1 + below(12) : kInt32Max, 2 * kBatch};
  const int64_t universe = 5 + below(600);
  KeyIndex index(settings);
  std::deque<KeyDictionary> expected = {KeyDictionary(settings)};  // Committed, and then after each open step.
  int64_t done = 0;
  for (int turn = 0; turn < 400; ++turn) {
    if (expected.size() == 3 || (expected.size() == 2 && below(3) == 0)) {
      if (below(5) > 0) {
        index.commit();
        expected.pop_front();
        ++done;
      } else {
        for (; expected.size() > 1; expected.pop_back()) index.undo();
      }
    }
    Sizes keys(below(kBatch + 1));
    for (int64_t& key : keys) key = static_cast<int64_t>(scrambled(below(1 + below(universe)) + 1));
    const int64_t step = done + std::ssize(expected);
    const Sizes admitted = expected.emplace_back(KeyDictionary(expected.back())).step(step, keys);
    Sizes rows = keys;
    const Sizes fresh = index.begin_step(step, rows);
    ASSERT_EQ(fresh.size(), admitted.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      ASSERT_EQ(rows[i] != kUnknownRow, contains(expected.back().keys(), keys[i]));
      ASSERT_TRUE(rows[i] == kUnknownRow || index.live[rows[i]].key == keys[i]);
      ASSERT_LE(rows[i], settings.capacity + settings.spare_rows);
    }

    const std::vector<NumberedKey> committed = sorted_keys(index);
    ASSERT_EQ(collect(committed, &NumberedKey::key), expected[0].keys());
    for (const NumberedKey& own : committed) ASSERT_FALSE(contains(fresh, own.number)) << "a row was taken too early";
    rows = expected[0].keys();
    index.look_up(rows);
    ASSERT_EQ(rows, collect(committed, &NumberedKey::number));
    const auto [live, admissions, expired, evicted] = index.counts();
    ASSERT_EQ((Sizes{live, admissions, expired, evicted}),
              (Sizes{std::ssize(committed), expected[0].admitted, expected[0].expired, expected[0].evicted}));
  }
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomKeys, testing::Range(0, case_count(24) / 2));

TEST(RowCache, KeepsTheRowsOfAStepThatAwaitsItsUpdate) {
  RowCache cache(8, 3);
  const Sizes first_part = {0};
  const auto homes = [&](int64_t /*id*/) -> const Sizes& { return first_part; };
  Sizes trained = {100, 101, 102, 103};
  cache.assign(trained, true, homes);
  for (int64_t first = 0; first < 40; first += 4) {
    Sizes lines = {first, first + 1, first + 2, first + 3};
    EXPECT_TRUE(cache.assign(lines, false, homes).leaving.empty());
    lines.insert(lines.end(), trained.begin(), trained.end());
    EXPECT_EQ(std::set(lines.begin(), lines.end()).size(), 8);
  }
}

TEST(RowCache, HitsAsOftenAsPredicted) {
  constexpr int64_t kRows = 100'000, kBatch = 500;
  const Model model{.batch = kBatch};
  const Table table{Parameter{.shape = {kRows, 1}}};
  const Sizes parts = first_integers(4);
  for (const auto& [zipf, lines] : {std::pair(0.0, 20'000), {0.8, 5'000}, {1.1, 5'000}, {1.1, 1'000}}) {
    const std::vector<double> weights =
        collect(first_integers(kRows), [zipf = zipf](int64_t id) { return std::pow(id + 1, -zipf); });
    std::discrete_distribution<int64_t> draw(weights.begin(), weights.end());
    std::mt19937_64 random(0);
    RowCache cache(lines, 4);
    double misses = 0;
    for (int step = -200; step < 200; ++step) {
      Sizes ids(kBatch);
      for (int64_t& id : ids) id = draw(random);
      const CacheMoves moves = cache.assign(ids, true, [&](int64_t /*id*/) -> const Sizes& { return parts; });
      misses += step < 0 ? 0 : static_cast<double>(moves.arriving.size());
    }
    EXPECT_NEAR(1 - misses / 200 / kBatch, predict_cache(model, table, {.expected = 1, .zipf = zipf}, lines).hit_rate(),
                0.02)
        << zipf << " " << lines;
  }
}

TEST(InitialRows, AreTheReferencesUpToRounding) {
  for (const Initializer& how : {Initializer::uniform(-1, 2), Initializer{0.1, 0.5, 1}, Initializer{0, 1, 0.9545}}) {
    const InitialRows rows({"t", {}, how}, 7, false);
    std::vector<float> values(20'000);
    for (const int64_t id : {int64_t{0}, int64_t{-5}, kInt64Max}) {
      rows.fill(id, values);
      double worst = 0;
      for (int64_t i = 0; i < std::ssize(values); ++i)
        worst = std::max(worst, std::abs(values[i] - initial_value(how, 7, stable_hash("t"), id, i)));
      EXPECT_LT(worst, 2e-6);
    }
  }
}

}  // namespace
}  // namespace shardwright
