// Predicted memory beside that of XLA's compilers, and what is done when they disagree.

#include "shardwright/run.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

constexpr int kFirstSeed = 1000;

void expect_never_below(int number, const std::string& chip) {
  const int seed = kFirstSeed + number;
  Compilation compilation = large_random_compilation(seed, chip);
  if (seed % 5 == 4) compilation = with_random_savings(compilation, seed);
  const int64_t predicted = compilation.partitioned.step().memory.total();
  const std::optional<Judgement> judgement =
      ask_compiler(Compiled(std::make_shared<const Compilation>(std::move(compilation))), "train");
  if (!judgement && chip != "cpu") GTEST_SKIP() << "XLA's GPU compiler is not installed; run make cuda";
  ASSERT_TRUE(judgement);
  EXPECT_GE(predicted, judgement.value_or(Judgement{}).bytes);
  testing::Test::RecordProperty("predicted_and_compiled",
                                fmt::format("{} {}", predicted, judgement.value_or(Judgement{}).bytes));
}

class MemoryOnCpus : public testing::TestWithParam<int> {};
TEST_P(MemoryOnCpus, IsNeverBelowTheCompilers) { expect_never_below(GetParam(), "cpu"); }
INSTANTIATE_TEST_SUITE_P(Seeds, MemoryOnCpus, testing::Range(0, case_count(9) / 3));

/// Each takes the GPU compiler many seconds.
class MemoryOnGpus : public testing::TestWithParam<int> {};
TEST_P(MemoryOnGpus, IsNeverBelowTheCompilers) { expect_never_below(GetParam(), "h100"); }
INSTANTIATE_TEST_SUITE_P(Seeds, MemoryOnGpus, testing::Range(0, case_count(9) / 50));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(MemoryOnGpus);

class Judging : public testing::Test {
 protected:
  /// With a compiler that needs `factor` times the predicted temporaries, on devices with `room` times as much.
  Compiled compile_with(double factor, double room) {
    const auto with = [](const MemoryUse& use, double times) {
      return use.total() + std::llround((times - 1) * static_cast<double>(use.temporaries));
    };
    CompileOptions options{.cluster = "cpu:2"};
    options.batch = 16384;
    options.host_memory = host_memory_;
    capacity_ = with(compile_file(path_, options).internals().partitioned.peak(), room);
    options.memory = std::to_string(capacity_);
    options.judge = [&](const Compiled& compiled, const std::string& program) {
      ++questions_;
      return Judgement{"a stand-in", with(compiled.internals().partitioned.program(program).memory, factor)};
    };
    return compile_file(path_, options);
  }

  Path path_ = SHARDWRIGHT_SOURCE_DIR "/configs/models/transformer.json";
  std::optional<std::string> host_memory_;
  int64_t capacity_ = 0;
  int questions_ = 0;
};

TEST_F(Judging, NoOneIsAskedWhereThereIsRoom) {
  EXPECT_THAT(compile_with(1, 2).summary(), testing::HasSubstr("no compiler was asked"));
  EXPECT_EQ(questions_, 0);
}

TEST_F(Judging, APlanThatTheCompilerFindsTooLargeGivesWayToOneThatItAccepts) {
  const Compiled compiled = compile_with(2.5, 1.1);
  const Partitioned& plan = compiled.internals().partitioned;
  EXPECT_GE(questions_, 2);
  EXPECT_EQ(plan.compiler, "a stand-in");
  EXPECT_LE(plan.step().compiled_bytes.value_or(kInt64Max), capacity_);
  EXPECT_EQ(plan.plan.cluster.memory_bytes(), capacity_);
}

TEST_F(Judging, NoPlanIsGivenIfTheCompilerAcceptsNone) {
  path_.replace_filename("quickstart.json");
  host_memory_ = "0";
  EXPECT_THAT([&] { compile_with(1000, 1.1); }, testing::ThrowsMessage<Error>(testing::HasSubstr("no plan fits")));
}

}  // namespace
}  // namespace shardwright
