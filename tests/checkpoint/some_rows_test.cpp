// Checkpoints of some rows, on random models with keyed tables and tables in host memory.

#include "checkpoint/whole.h"
#include "run/state/checkpoint_writer.h"
#include "run/state/state_access.h"
#include "runtime/random_data.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

using NamedBytes = std::map<std::string, std::vector<std::byte>>;

class SomeRows : public testing::TestWithParam<int> {
 protected:
  SomeRows() { std::filesystem::create_directories(folder_); }
  ~SomeRows() override { std::filesystem::remove_all(folder_); }

  static void train(DeviceSession& session, int steps) {
    const Model& model = session.compilation().model;
    Batch batch(model, session.program("train"));
    session.allow_out_of_range = true;
    for (int i = 0; i < steps; ++i) {
      fill_randomly(model, (session.steps_done * 7 + i) * model.batch, model.batch, RandomIds::Awkward, batch);
      session.start(batch).outcome();
    }
  }

  static NamedBytes weights_of(DeviceSession& session) {
    const Model& model = session.compilation().model;
    Names names;
    for (const Parameter* parameter : model.parameters())
      std::ranges::transform(state_tensors(*parameter), std::back_inserter(names), &StateTensor::name);
    for (const Table& table : model.tables) {
      if (!table.keyed) continue;
      names.push_back(KeyTensors(table.name).keys);
      std::ranges::transform(unknown_tensors(table), std::back_inserter(names), &StateTensor::name);
    }
    NamedBytes all;
    for (const std::string& name : names) all[name] = read_tensor(session, name).bytes;
    return all;
  }

  static void expect_same(const NamedBytes& actual, const NamedBytes& expected) {
    for (const auto& [name, bytes] : expected) EXPECT_TRUE(actual.at(name) == bytes) << name;
  }

  Path folder_ = Path(testing::TempDir()) / fmt::format("some-rows-{}-{}", getpid(), GetParam());
  Compilation compilation_ = random_indexed_compilation(GetParam());
  Backend backend_ = find_backend("cpu", compilation_.plan().cluster);
};

/// Each is written only after more steps have run, as the slowest disk would have it.
TEST_P(SomeRows, AChainHasTheStateOfItsStepAndResumesExactlyUnderAnyPlan) {
  SCOPED_TRACE(compilation_.model.text);
  const Model& model = compilation_.model;
  DeviceSession session(compilation_, backend_);
  session.copies_state = GetParam() % 3 == 2;
  session.initialize();
  train(session, 3);
  std::optional<Parent> parent;
  std::optional<ChangeLog> changes;
  NamedBytes saved;
  for (int link = 0; link < 3; ++link) {
    saved = weights_of(session);
    const int64_t step = session.steps_done;
    if (link > 0 && step == changes->step) GTEST_SKIP() << "training has diverged";
    CheckpointWriter writer(session,
                            {folder_ / std::to_string(link), {}, {}, parent, changes ? &*changes : nullptr, true});
    ASSERT_TRUE(writer.freeze());
    changes.emplace(model, step);
    session.on_change = [&](int64_t table, std::span<const int64_t> rows) {
      if (!model.tables[table].keyed) changes->note(table, rows);
      writer.rows().keep(table, rows);
    };
    train(session, 4);
    session.arenas();  // It writes the caches back.
    parent = {std::to_string(link), writer.finish().checksum};
    session.on_change = nullptr;
  }

  DeviceSession resumed(compilation_, backend_);
  load_weights(resumed, WeightFile({folder_ / "2"}, model, Mode::Train));
  expect_same(weights_of(resumed), saved);
  train(resumed, 4);
  expect_same(weights_of(resumed), weights_of(session));

  Model on_devices = model;
  for (Table& table : on_devices.tables) {
    table.cache_rows = 0;
    table.pin = {};
  }
  const Compilation other =
      compile_model(on_devices, compilation_.step, parse_cluster("cpu:2", ""), model_hints(on_devices));
  const Path file = folder_ / "whole.safetensors";
  const Store chain(folder_ / "2");
  write_whole_file(chain, file, chain.names());
  DeviceSession moved(other, backend_);
  for (const Path& path : {folder_ / "2", file, folder_ / "2"}) {
    load_weights(moved, WeightFile({path}, other.model, Mode::Train));
    expect_same(weights_of(moved), saved);
    if (path != file) continue;
    make_chain_whole(chain);
    for (const char* link : {"0", "1"}) std::filesystem::remove_all(folder_ / link);
  }
}
INSTANTIATE_TEST_SUITE_P(Seeds, SomeRows, testing::Range(0, case_count(16) / 4));

}  // namespace
}  // namespace shardwright
