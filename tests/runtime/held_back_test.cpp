// A step that fails changes nothing.

#include <cmath>
#include <cstring>

#include "support/json.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/harness.h"

namespace shardwright {
namespace {

enum InputColumn : int64_t { IdsInput, ShiftInput, ScaleInput, RootInput, OffsetInput };

/// The ids are computed. With a scale of 1, the loss's gradient is NaN where `root` is 0, and the loss itself is not.
constexpr const char* kFragile = R"({"format": 1, "batch": 4, "loss": "loss",
  "inputs": {"ids": {"dtype": "int32", "shape": ["batch", 2]}, "shift": {"dtype": "int32", "shape": ["batch", 2]},
             "scale": {"dtype": "float32", "shape": ["batch", 1]}, "root": {"dtype": "float32", "shape": ["batch", 1]},
             "offset": {"dtype": "float32", "shape": ["batch", 1]}},
  "tables": {"t": {"rows": 16, "dim": 3}},
  "nodes": [{"name": "moved", "op": "add", "inputs": ["ids", "shift"]},
            {"name": "e", "op": "embedding_bag", "table": "t", "inputs": ["moved"], "combiner": "sum"},
            {"name": "scaled", "op": "mul", "inputs": ["e", "scale"]},
            {"name": "normal", "op": "batch_norm", "inputs": ["offset"]},
            {"name": "rooted", "op": "mul", "inputs": ["normal", "root"]},
            {"name": "square", "op": "mul", "inputs": ["rooted", "rooted"]},
            {"name": "size", "op": "sqrt", "inputs": ["square"]},
            {"name": "all", "op": "concat", "inputs": ["scaled", "size"], "axis": 1},
            {"name": "loss", "op": "reduce_mean", "inputs": ["all"]}],
  "optimizer": {"type": "adam", "learning_rate": 0.1}})";

struct HeldCase {
  std::string name;
  Placement placement;
  std::string changes = "{}";  ///< To the model.
  std::string cluster = "cpu:2";
  bool shares_memory = false;
};

std::vector<std::byte> whole_state(DeviceSession& session) {
  std::vector<std::byte> all;
  for (int64_t buffer = 0; buffer < std::ssize(session.compilation().layout().buffers); ++buffer) {
    for (int64_t device = 0; device < session.compilation().devices(); ++device)
      std::ranges::copy(raw_state(session, buffer, device), std::back_inserter(all));
  }
  return all;
}

Batch sound_batch(const Compilation& compilation) {
  Batch batch(compilation.model, compilation.partitioned.program("train").program);
  batch.samples = 4;
  for (int64_t sample = 0; sample < 4; ++sample) {
    for (const int64_t input : batch.inputs()) {
      for (int64_t column = 0; column < batch.width(input); ++column)
        batch.set(input, sample, column, static_cast<double>(input == ShiftInput ? 0 : 1 + sample * sample + column));
    }
  }
  return batch;
}

class HeldBack : public testing::TestWithParam<HeldCase> {};

TEST_P(HeldBack, AFaultOnOneDeviceLeavesEveryBitOnAll) {
  Cluster cluster = parse_cluster(GetParam().cluster, "");
  cluster.chip.shared_memory = GetParam().shares_memory;
  const bool staged = traits_of(GetParam().placement.exchange).staged_on_host;
  if (staged) cluster.requested = {GetParam().placement.exchange};
  Json model = Json::parse(kFragile);
  model.merge_patch(Json::parse(GetParam().changes));
  if (staged) model["nodes"][1]["inputs"] = {"ids"};
  const Compilation compilation = placed(pretty(model), cluster, {GetParam().placement});
  DeviceSession session(compilation, find_backend("cpu", cluster));
  session.initialize();
  const auto step_with = [&](InputColumn input, double value, int64_t samples = 4) {
    Batch batch = sound_batch(compilation);
    batch.samples = samples;
    batch.set(input, 3, 0, value);
    return session.start(batch).outcome();
  };
  ASSERT_TRUE(step_with(ScaleInput, 1).applied);

  const std::vector<std::byte> before = whole_state(session);
  const auto held_back = [&](InputColumn input, double value) {
    const StepResult result = step_with(input, value);
    EXPECT_FALSE(result.applied) << input << ": " << value;
    EXPECT_EQ(session.steps_done, 1);
    EXPECT_TRUE(whole_state(session) == before) << input << ": " << value;
    return result;
  };
  EXPECT_TRUE(std::isnan(held_back(ScaleInput, NAN).loss));
  EXPECT_TRUE(std::isfinite(held_back(RootInput, 0).loss));
  // The table's gradient is finite, and its square is not.
  EXPECT_TRUE(std::isfinite(held_back(ScaleInput, 1e25).loss));
  const InputColumn wild = staged ? IdsInput : ShiftInput;
  EXPECT_EQ(held_back(wild, 16).counters.out_of_range, 1);

  // A sound step that is queued behind a faulty one is held back too, and so is one behind that.
  Batch faulty = sound_batch(compilation);
  faulty.set(ScaleInput, 3, 0, NAN);
  const std::vector<PendingStep> queued = {session.start(faulty), session.start(sound_batch(compilation)),
                                           session.start(sound_batch(compilation))};
  EXPECT_FALSE(queued[0].outcome().was_behind_refusal);
  EXPECT_FALSE(queued[1].outcome().applied);
  EXPECT_THAT(refusal([&] { queued[2].wait(); }, ErrorKind::OutOfOrder), HasSubstr("queued behind step 2"));
  EXPECT_TRUE(whole_state(session) == before);

  EXPECT_TRUE(step_with(ScaleInput, NAN, 3).applied);
  EXPECT_TRUE(step_with(wild, 16, 3).applied);
  session.allow_out_of_range = true;
  EXPECT_TRUE(step_with(wild, 16).applied);
  EXPECT_EQ(session.steps_done, 4);
  EXPECT_FALSE(whole_state(session) == before);
}

INSTANTIATE_TEST_SUITE_P(
    Plans, HeldBack,
    testing::Values(
        HeldCase{"fetch_in_bfloat16", {.row_parts = 2}, R"({"table_precision": "bfloat16"})"},
        HeldCase{"in_shared_memory", {.row_parts = 2}, "{}", "cpu:2", true},
        HeldCase{"pool_not_lazy", {.row_parts = 2, .exchange = Exchange::Pool}, R"({"optimizer": {"lazy": false}})"},
        HeldCase{"all_reduce_with_decay", {.exchange = Exchange::AllReduce}, R"({"optimizer": {"weight_decay": 0.1}})"},
        HeldCase{"all_gather_swept_on_an_npu",
                 {.exchange = Exchange::AllGather},
                 R"({"optimizer": {"type": "ftrl", "lazy": false}})",
                 "trainium2:2"},
        HeldCase{"sparsecore", on_sparsecores(2, 2), "{}", "v6e:1x2"}),
    [](const auto& given) { return given.param.name; });

TEST(HeldBackOrNot, OnlyWhatWouldReachTheStateCounts) {
  Json model = Json::parse(kFragile);
  model["optimizer"]["type"] = "sgd";
  model["nodes"][3] = Json::parse(R"({"name": "normal", "op": "mul", "inputs": ["e", "offset"]})");
  Harness harness(placed(pretty(model), parse_cluster("cpu:1", ""), {Placement{}}));
  const auto applies = [&](const std::function<void(Batch&)>& change) {
    Batch batch = sound_batch(harness.compilation());
    change(batch);
    return harness.step(batch).applied;
  };
  // An empty bag's cotangent is NaN here, and goes to no row.
  EXPECT_TRUE(applies([](Batch& batch) { std::fill_n(batch.row<std::int32_t>(IdsInput, 1), 2, -1); }));
  EXPECT_FALSE(applies([](Batch& batch) { batch.set(RootInput, 1, 0, 0); }));
  EXPECT_FALSE(applies([](Batch& batch) { batch.set(ScaleInput, 1, 0, 5e37); }));
  // SGD takes no squares.
  EXPECT_TRUE(applies([](Batch& batch) { batch.set(ScaleInput, 1, 0, 1e25); }));
}

}  // namespace
}  // namespace shardwright
