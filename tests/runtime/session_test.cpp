// A session on a caller's own runtime: what it compiles, how it reaches the state, and how it ends a step.

#include "runtime/session.h"

#include "runtime/processes.h"
#include "runtime/random_data.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

/// It has only the methods that every runtime must have.
class PlainRuntime : public Runtime {
 public:
  std::string open(int64_t devices) override { return cpu_.open(devices); }
  int64_t processes() const override { return others_message ? 2 : 1; }
  int64_t process() const override { return 0; }
  Handle compile(const std::string& text, const std::string& signature) override {
    last_text = text;
    return compiles ? cpu_.compile(text, signature) : nullptr;
  }
  Handle upload(const ArrayView& array, int64_t device) override { return cpu_.upload(array, device); }
  void download(const Handle& array, std::span<std::byte> to) override { cpu_.download(array, to); }
  std::vector<Handles> execute(const Handle& program, const std::vector<Handles>& arguments) override {
    return cpu_.execute(program, arguments);
  }
  Names share(const std::string& message) override {
    last_message = message;
    return others_message ? Names{message, *others_message} : Names{message};
  }

  bool compiles = true;
  std::string last_text, last_message;
  std::optional<std::string> others_message;

 private:
  Client cpu_{find_backend("cpu", parse_cluster("cpu:1", ""))};
};

class NamedRuntime : public PlainRuntime {
 public:
  Traits traits() const override { return {.platform = platform}; }

  std::string platform;
};

Compilation split_by_rows() {
  const std::string model = bags_model(4, 1, R"("rows": 10, "dim": 3, "sharding": "row")", 2);
  return searched(model, parse_cluster("cpu:2", ""));
}

TEST(OwnRuntime, GetsProgramsForItsPlatform) {
  int64_t reordered = 0;
  for (int seed = 0; seed < 3; ++seed) {
    const Compilation compilation = random_compilation(seed);
    const auto text_on = [&](const std::string& platform) {
      const auto runtime = std::make_shared<NamedRuntime>();
      runtime->platform = platform;
      runtime->compiles = false;
      DeviceSession(compilation, runtime).prepare("train");
      return runtime->last_text;
    };
    const std::string on_cpu = text_on("cpu"), on_tpu = text_on("tpu");
    EXPECT_EQ(on_cpu, text_for(compilation, "train", Target{Platform::Cpu}));
    EXPECT_EQ(on_cpu, text_on(""));
    EXPECT_EQ(on_tpu, compilation.stablehlo.at("train"));
    reordered += on_tpu != on_cpu ? 1 : 0;
  }
  EXPECT_GT(reordered, 0);
}

TEST(OwnRuntime, StateIsReachedByIdThroughCopies) {
  const Compilation compilation = split_by_rows();
  const std::string& table = compilation.model.tables[0].name;
  DeviceSession session(compilation, std::make_shared<PlainRuntime>());
  const std::unique_ptr<Storage> storage = session.storage();
  EXPECT_FALSE(storage->is_in_place());
  const auto is_table = [&](const Extent& extent) { return extent.tensor == table; };
  storage->visit_each(is_table, [](Slice& slice) {
    slice.write({{4, 7}, {0, 3}},
                [](int64_t first, int64_t count, float* to) { std::iota(to, to + count, 1 + first); });
  });
  std::vector<float> last_column(5, -1);
  storage->visit_each(is_table, [&](Slice& slice) { slice.read({{3, 8}, {2, 3}}, last_column.data()); });
  EXPECT_THAT(last_column, testing::ElementsAre(0, 3, 6, 9, 0));
}

TEST(OwnRuntime, WaitingForAStepMakesItsChecks) {
  const Compilation compilation = split_by_rows();
  DeviceSession session(compilation, std::make_shared<PlainRuntime>());
  session.initialize();
  Batch batch(compilation.model, compilation.partitioned.step().program);
  fill_randomly(compilation.model, 0, 4, RandomIds::AsDeclared, batch);
  const PendingStep step = session.start(batch);
  EXPECT_TRUE(session.is_in_step());
  EXPECT_TRUE(step.wait().applied);

  batch.set(0, 3, 0, 10);
  EXPECT_THAT(refusal([&] { session.start(batch).wait(); }), HasSubstr("1 id out of range"));
  const Blame blame{.ids = [](int64_t count) { bad_input("here", "{} of mine", count); }};
  EXPECT_THAT(refusal([&] { session.start(batch).wait(blame); }), HasSubstr("1 of mine"));
  EXPECT_FALSE(session.is_in_step());
  EXPECT_EQ(session.steps_done, 1);
}

TEST(OwnRuntime, AllProcessesHaveTheKernelsOrNoneHas) {
  const auto runtime = std::make_shared<PlainRuntime>();
  runtime->others_message = "kernels for CPU devices";
  EXPECT_THAT(refusal([&] { DeviceSession(split_by_rows(), runtime).initialize(); }),
              HasSubstr("this process has none of the kernels"));
}

TEST(OwnRuntime, AnotherProcessHearsOfAnErrorAndItsKind) {
  PlainRuntime failing, other;
  refusal([&] { in_all_processes(failing, [] { fail(ErrorKind::NoFit, "", "two\nlines"); }); }, ErrorKind::NoFit);
  other.others_message = failing.last_message;
  EXPECT_THAT(refusal([&] { in_all_processes(other, [] {}); }, ErrorKind::NoFit), HasSubstr("process 1: two\nlines"));

  EXPECT_THROW(in_all_processes(failing, [] { throw std::logic_error("mine"); }), std::logic_error);
  other.others_message = failing.last_message;
  EXPECT_THAT(refusal([&] { in_all_processes(other, [] {}); }), HasSubstr("its caller's code"));
}

}  // namespace
}  // namespace shardwright
