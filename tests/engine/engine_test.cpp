#include "shardwright/engine.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <numeric>

#include "tests/helpers.h"

namespace shardwright::embedding {
namespace {

using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

/// TensorFlow's test case for TPUEmbedding: three features on two tables, and four samples.
Config videos_and_users(const OptimizerConfig& optimizer, const std::string& sharding = "row") {
  const TableConfig video{.name = "video", .vocabulary_size = 8, .dim = 4, .combiner = "sum", .sharding = sharding};
  const TableConfig user{.name = "user", .vocabulary_size = 16, .dim = 2, .sharding = sharding};
  return {{{"watched", video}, {"favorited", video}, {"friends", user}}, optimizer};
}

Features four_samples() {
  static const Sizes kWatched = {0, 0, 1, 0, 1, 1}, kWatchedLengths = {1, 2, 2, 1};
  static const Sizes kFavorited = {0, 1, 1, -1, -1, 0, 0, 1};
  static const Sizes kFriends = {3, 0, 1, 2, 3, 0, 1, 2}, kFriendLengths = {1, 3, 1, 3};
  return {{"watched", {kWatched, kWatchedLengths}},
          {"favorited", ArrayView(kFavorited, {4, 2})},
          {"friends", {kFriends, kFriendLengths}}};
}

Engine counting_from_zero(const Config& config, int64_t devices) {
  Engine engine(config, {.plan = {.cluster = "cpu:" + std::to_string(devices)}});
  engine.build(4);
  Floats values(32);
  std::iota(values.begin(), values.end(), 0);
  engine.set_weights("video", {values, {8, 4}});
  engine.set_weights("user", {values, {16, 2}});
  return engine;
}

/// One step on the sum over the features of the mean of the squared norms, which it returns.
double step(Engine& engine) {
  engine.enqueue(four_samples());
  double loss = 0;
  std::map<std::string, Floats> halves;
  ArrayViews gradients;
  for (const auto& [name, activation] : engine.dequeue()) {
    for (const float value : activation.values()) {
      loss += value * value / 4;
      halves[name].push_back(value / 2);
    }
    gradients.emplace(name, ArrayView(halves[name], activation.shape));
  }
  engine.apply_gradients(gradients);
  return loss;
}

struct Case {
  OptimizerConfig optimizer;
  Floats video_row_0;
  Floats user_row_3;
};

class Fixture : public testing::TestWithParam<int64_t> {};

TEST_P(Fixture, GivesTensorFlowsValues) {
  const Settings adam = {{"epsilon", 1e-7}, {"bias_correction", false}, {"sum_inside_sqrt", true}};
  const Settings momentum = {{"momentum", 0.9}, {"nesterov", true}, {"exponent", 3}, {"epsilon", 0.1}, {"beta2", 0.9}};
  for (const Case& expected : std::vector<Case>{
           {{"sgd", [](int64_t /*steps_done*/) { return 0.1; }}, {-0.8, -0.3, 0.2, 0.7}, {5.4, 6.3}},
           {{"adagrad", 0.1}, {-0.099922, 0.900030, 1.900015, 2.900009}, {5.900139, 6.900102}},
           {{"adam", 0.1, adam}, {-0.316228, 0.683772, 1.683772, 2.683772}, {5.683772, 6.683772}},
           {{"ftrl", 0.1}, {-0.099922, 0.875712, 1.864884, 2.858766}, {5.584349, 6.584196}},
           {{"adagrad_momentum", 0.1, momentum}, {-0.814465, 0.039390, 0.928320, 1.836617}, {5.262938, 6.222211}}}) {
    SCOPED_TRACE(expected.optimizer.type);
    Engine engine = counting_from_zero(videos_and_users(expected.optimizer), GetParam());
    EXPECT_EQ(step(engine), 335);
    const Floats video = engine.weights("video").values(), user = engine.weights("user").values();
    EXPECT_THAT(Floats(&video[0], &video[4]), Pointwise(FloatNear(1e-5), expected.video_row_0));
    EXPECT_THAT(Floats(&user[6], &user[8]), Pointwise(FloatNear(1e-5), expected.user_row_3));
    EXPECT_EQ(video[31], 31) << "it was not looked up";
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Fixture, testing::Values(1, 2, 8));

TEST(Engine, TheUpdateFetchesNothingAgain) {
  Engine engine(videos_and_users({}),
                {.plan = {.cluster = "cpu:2",
                          .hints_json = R"({"format": 1, "tables": {"*": {"row_parts": 2, "exchange": "fetch"}}})"}});
  engine.build(4);
  const auto count = [&](const std::string& program, const std::string& op) {
    const std::string text = engine.compiled().program(program).stablehlo;
    int64_t found = 0;
    for (size_t at = text.find(op); at != std::string::npos; at = text.find(op, at + 1)) ++found;
    return found;
  };
  for (const char* op : {"stablehlo.all_to_all", "stablehlo.sort"}) {
    EXPECT_GT(count("lookup", op), 0);
    EXPECT_EQ(count("lookup", op) + count("update", op), count("train", op)) << op;
  }
}

TEST(Engine, RefusesCallsOutOfOrder) {
  const auto out_of_order = [](auto call) { return refusal(call, ErrorKind::OutOfOrder); };
  const auto expect_all_refused = [&](Engine& engine, const char* reason) {
    EXPECT_THAT(out_of_order([&] { engine.enqueue(four_samples()); }), HasSubstr(reason));
    EXPECT_THAT(out_of_order([&] { engine.dequeue(); }), HasSubstr(reason));
    EXPECT_THAT(out_of_order([&] { engine.apply_gradients({}); }), HasSubstr(reason));
  };
  Engine without(videos_and_users({}), {.backend = "none"});
  expect_all_refused(without, "no devices");
  Engine engine(videos_and_users({}), {.plan = {.cluster = "cpu:2"}});
  expect_all_refused(engine, "not built");
  EXPECT_THAT(out_of_order([] { Engine(videos_and_users({}), {.plan = {.cluster = "cpu:1"}}); }),
              HasSubstr("another engine"));

  engine.build(4);
  EXPECT_THAT(out_of_order([&] { engine.dequeue(); }), HasSubstr("enqueue first"));
  engine.enqueue(four_samples());
  EXPECT_THAT(out_of_order([&] { engine.enqueue(four_samples()); }), HasSubstr("dequeue first"));
  EXPECT_THAT(out_of_order([&] { engine.apply_gradients({}); }), HasSubstr("dequeue first"));
  engine.dequeue();
  EXPECT_THAT(out_of_order([&] { engine.enqueue(four_samples()); }), HasSubstr("apply_gradients first"));
}

TEST(Engine, ServesACheckpointWithoutDevices) {
  const std::filesystem::path folder = testing::TempDir() + "served" + std::to_string(getpid());
  Engine engine = counting_from_zero(videos_and_users({}, "column"), 2);
  step(engine);
  Engine served(videos_and_users({}), {.backend = "none"});
  served.load({engine.save(folder)});
  const HostArrays expected = engine.lookup(four_samples());
  for (auto& [name, activation] : served.lookup(four_samples()))
    EXPECT_THAT(std::move(activation).values(), Pointwise(FloatNear(1e-5), HostArray(expected.at(name)).values()))
        << name;
  std::filesystem::remove_all(folder);
}

TEST(Engine, EqualConfigurationsGiveEqualBytes) {
  const auto thirty_tables = [](int64_t last_dim) {
    const std::vector<LearningRate> rates = {[](int64_t step) { return 1.0 + step; },
                                             [](int64_t /*step*/) { return 7.0; }};
    Config config;
    for (int64_t i = 0; i < 30; ++i) {
      const std::string name = std::to_string(i);
      config.features.push_back(
          {"f" + name,
           {"t" + name, 100 + i, i == 29 ? last_dim : 4, {}, "sum", OptimizerConfig{"sgd", rates[(i + 1) % 2]}}});
    }
    return serialize(config);
  };
  const SerializedConfig first = thirty_tables(4);
  EXPECT_EQ(first.json, thirty_tables(4).json);
  EXPECT_NE(first.json, thirty_tables(8).json);
  EXPECT_EQ(normalize(first.json), first.json);
  ASSERT_EQ(first.rates.size(), 2);
  EXPECT_EQ(first.rates[0](0), 7) << "it was used first";
}

}  // namespace
}  // namespace shardwright::embedding
