// The library through its public headers alone.

#include <future>

#include "shardwright/interrupt.h"
#include "shardwright/session.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

std::string small_model() { return bags_model(16, 3, R"("rows": 50, "dim": 4, "sharding": "row")", 2); }

TEST(Library, CompilesAndTrainsWithoutPrinting) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const TrainResult result = train(compile(small_model()), {.steps = 9, .backend = "cpu"});
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  ASSERT_EQ(result.losses.size(), 9);
  EXPECT_LT(result.losses[8], result.losses[0]) << "both are of the same batch";
  EXPECT_EQ(result.ran_on, "8 CPU devices");
}

TEST(Library, TheDeviceCountDoesNotChangeTheLosses) {
  const auto losses = [](const char* cluster) {
    return train(compile(small_model(), {.cluster = cluster}), {.steps = 5}).losses;
  };
  EXPECT_THAT(losses("cpu:7"), Pointwise(DoubleNear(1e-6), losses("cpu:1")));
}

TEST(Library, QueuedStepsGiveTheLossesOfStepsThatWait) {
  const Compiled compiled = compile(small_model(), {.cluster = "cpu:3"});
  int64_t heard = 0;
  TrainOptions steered{.steps = 12, .on_step = [&](const Progress& progress) { heard = progress.step; }};
  const std::vector<double> losses = train(compiled, steered).losses;
  EXPECT_EQ(train(compiled, {.steps = 12}).losses, losses);

  // A callback that may steer the run stops it at once. One that only watches lets the queued step finish.
  steered.should_stop = [&] { return heard == 4; };
  EXPECT_EQ(train(compiled, steered).step, 4);
  steered.callbacks_only_watch = true;
  heard = 0;
  EXPECT_EQ(train(compiled, steered).losses, std::vector(losses.begin(), losses.begin() + 5));
}

TEST(Library, TwoThreadsCompileAtOnce) {
  const auto report = [] { return compile(small_model()).report(); };
  std::future<std::string> other = std::async(std::launch::async, report);
  EXPECT_EQ(report(), other.get());
}

TEST(Library, ASearchCanBeInterrupted) {
  struct Interrupted : std::exception {};
  const InterruptScope scope([] { throw Interrupted(); });
  EXPECT_THROW(compile(small_model(), {.threads = 1}), Interrupted);
}

TEST(Library, ErrorsCarryTheirPlace) {
  EXPECT_THAT(refusal([] { compile(small_model(), {.memory = "1kB"}); }, ErrorKind::NoFit), HasSubstr("too little"));
  EXPECT_THAT(refusal([] { compile(small_model(), {.batch = 0}); }), HasSubstr("--batch: "));
}

}  // namespace
}  // namespace shardwright
