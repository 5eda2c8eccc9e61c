// Slices, appending from the library, and the way that an accelerator's state is saved and loaded.
#include "shardwright/checkpoint.h"

#include <random>
#include <thread>

#include "run/state/checkpoint_writer.h"
#include "run/state/state_access.h"
#include "runtime/verifier.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

class Checkpoint : public testing::Test {
 protected:
  Checkpoint() { std::filesystem::create_directories(folder_); }
  ~Checkpoint() override { std::filesystem::remove_all(folder_); }

  const Path folder_ = Path(testing::TempDir()) / fmt::format("checkpoint-{:x}", std::random_device()());
};

/// The row-major offsets, in a tensor of [30, 30], of a box's elements.
Sizes offsets_of(const Box& box) {
  Sizes offsets;
  for (int64_t row = box[0].start; row < box[0].stop; row += box[0].step) {
    for (int64_t column = box[1].start; column < box[1].stop; column += box[1].step)
      offsets.push_back(30 * row + column);
  }
  return offsets;
}

TEST(Boxes, ShareExactlyTheElementsThatAreInBoth) {
  std::mt19937_64 random(3);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const auto draw = [&] { return Range{below(12), 12 + below(19), 1 + below(1 + below(7))}; };
  for (int i = 0; i < 3000; ++i) {
    const Box a = {draw(), draw()}, b = {draw(), draw()};
    const Sizes in_a = offsets_of(a), in_b = offsets_of(b);
    Sizes expected, found;
    std::ranges::set_intersection(in_a, in_b, std::back_inserter(expected));
    for_each_run(a, b, [&](int64_t from, int64_t to, int64_t count) {
      for (int64_t k = 0; k < count; ++k) found.push_back(in_a.at(from + k) == in_b.at(to + k) ? in_a[from + k] : -1);
    });
    ASSERT_EQ(found, expected) << to_string(a) << to_string(b);
  }
}

TEST_F(Checkpoint, ThreadsAppendTheirRows) {
  const Path name = folder_ / "made";
  EXPECT_THAT(refusal([&] { merge_checkpoint(name); }, ErrorKind::NotFound), HasSubstr("not found"));
  {
    std::vector<std::jthread> writers;
    for (int64_t writer = 0; writer < 3; ++writer) {
      writers.emplace_back([&name, writer] {
        const Sizes rows = {writer, writer + 3};
        append_checkpoint(name, {{"t", {6, 1}, std::as_bytes(std::span(rows)), {{writer, 6, 3}, {0, 1}}, "I64"}}, 7);
      });
    }
  }
  merge_checkpoint(name);
  const Store store(name);
  std::string bytes;
  store.tensors.at("t").read([&](std::string_view more) { bytes += more; });
  const Sizes expected = first_integers(6);
  EXPECT_EQ(bytes, std::string(reinterpret_cast<const char*>(expected.data()), 48));
  EXPECT_EQ(store.step(), 7);
  EXPECT_THAT(refusal([&] { append_checkpoint(name, {{"t", {2}, std::as_bytes(std::span(expected))}}); }),
              HasSubstr("8 bytes, and 48 are given"));
}

/// From a random plan to the searched one, both in place and through copies.
TEST_F(Checkpoint, LoadsIntoAnotherPlan) {
  for (int seed = 0; seed < case_count(24) / 6; ++seed) {
    SCOPED_TRACE(random_case(seed).model);
    const Compilation from = random_compilation(seed), to = searched(from.model.text, from.plan().cluster);
    const Backend backend = find_backend("cpu", from.plan().cluster);
    DeviceSession before(from, backend), after(to, backend);
    before.copies_state = seed % 2 == 0;
    after.copies_state = seed % 4 < 2;
    Verifier saved(before, 1e-4), loaded(after, 1e-4);
    saved.check_init();

    const Path folder = folder_ / std::to_string(seed);
    CheckpointWriter(before, {folder}).finish();
    check_complete(read_index(folder).parts, "");
    load_weights(after, WeightFile({folder}, to.model, Mode::Train));
    EXPECT_EQ(loaded.adopt_state().error, 0);
    EXPECT_EQ(loaded.state(), saved.state());
  }
}

}  // namespace
}  // namespace shardwright
