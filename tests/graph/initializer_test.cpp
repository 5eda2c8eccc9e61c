#include "graph/initializer.h"

#include <cmath>
#include <set>

#include "support/json.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

struct Moments {
  double mean = 0;
  double deviation = 0;
  double farthest = 0;
};

Moments sample(const char* json, double center) {
  const Initializer initializer = read_initializer(Field(*parse_json(json, "m"), "m"));
  const int count = 200'000;
  Moments moments;
  for (int i = 0; i < count; ++i) {
    const double offset = initial_value(initializer, 1, stable_hash("t"), i / 16, i % 16) - center;
    moments.mean += offset / count;
    moments.deviation += offset * offset / count;
    moments.farthest = std::max(moments.farthest, std::abs(offset));
  }
  moments.deviation = std::sqrt(moments.deviation);
  return moments;
}

TEST(Initializer, DistributionsHaveTheirMoments) {
  const Moments uniform = sample(R"({"type": "uniform", "low": 1, "high": 3})", 2);
  EXPECT_NEAR(uniform.mean, 0, 0.005);
  EXPECT_NEAR(uniform.deviation, 1 / std::sqrt(3), 0.005);
  EXPECT_LT(uniform.farthest, 1);

  const Moments normal = sample(R"({"type": "normal", "mean": 5, "stddev": 2})", 5);
  EXPECT_NEAR(normal.mean, 0, 0.02);
  EXPECT_NEAR(normal.deviation, 2, 0.02);
  EXPECT_GT(normal.farthest, 8);

  const Moments truncated = sample(R"({"type": "truncated_normal", "stddev": 1})", 0);
  EXPECT_NEAR(truncated.deviation, 0.8796, 0.005);
  EXPECT_NEAR(truncated.farthest, 1.995, 0.005);
}

TEST(Initializer, EveryPartOfTheCounterMatters) {
  const auto value = [](std::uint64_t seed, const char* name, int64_t row, int64_t column) {
    return initial_value(Initializer::uniform(0, 1), seed, stable_hash(name), row, column);
  };
  const int64_t far = int64_t{1} << 32;
  const std::set<double> values = {value(0, "a", 0, 0), value(1, "a", 0, 0), value(far, "a", 0, 0),
                                   value(0, "b", 0, 0), value(0, "a", 1, 0), value(0, "a", far, 0),
                                   value(0, "a", 0, 1)};
  EXPECT_EQ(values.size(), 7);
}

}  // namespace
}  // namespace shardwright
