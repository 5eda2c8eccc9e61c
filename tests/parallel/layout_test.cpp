#include "parallel/plan/layout.h"

#include "runtime/storage/arenas.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

TEST(Placement, RowsGoByRemainderAndEarlierColumnPartsAreWider) {
  const Placement placement = Placement::grid(2, 3, {5, 6, 7, 0, 1, 2}, 8);
  EXPECT_TRUE(placement.devices.empty()) << "it follows the rule";
  EXPECT_TRUE(cells_on(placement, {9, 8}, 3, 8).empty());
  const Cell cell = cells_on(placement, {9, 8}, 2, 8).at(0);
  EXPECT_EQ(cell.rows, (Range{1, 9, 2}));
  EXPECT_EQ(cell.columns, (Range{6, 8, 1}));
}

TEST(Packing, NarrowRowsShareLinesAndWideOnesTakeSeveral) {
  EXPECT_EQ((Packing{40, 128}.lines(7)), 3);
  EXPECT_EQ((Packing{40, 128}.offset(4)), 128 + 40);
  EXPECT_EQ((Packing{129, 128}.lines(7)), 14);
  EXPECT_EQ((Packing{129, 128}.offset(4)), 8 * 128);
}

TEST(Layout, EveryElementHasOneOriginalAndNoPlaceHoldsTwo) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const Compilation compilation = random_compilation(seed);
    std::map<std::string, std::vector<int>> originals;
    for (const Parameter* parameter : compilation.model.parameters()) {
      for (const StateTensor& tensor : state_tensors(*parameter)) originals[tensor.name].resize(product(tensor.shape));
    }
    for (int64_t device = 0; device < compilation.devices(); ++device) {
      for (size_t buffer = 0; const std::vector<StatePiece>& pieces : pieces_on(compilation, device)) {
        std::vector<int> uses(product(compilation.layout().buffers[buffer++].shape));
        for (const StatePiece& piece : pieces) {
          std::vector<int>& counts = originals.at(piece.tensor);
          piece.for_each_run_of(whole_box(piece.shape), [&](int64_t in_tensor, int64_t in_buffer, int64_t count) {
            for (int64_t i = 0; i < count; ++i) {
              ++uses.at(in_buffer + i);
              counts.at(in_tensor + i) += piece.original ? 1 : 0;
            }
          });
        }
        EXPECT_LE(*std::max_element(uses.begin(), uses.end()), 1);
      }
    }
    for (const auto& [name, counts] : originals)
      EXPECT_EQ(std::count(counts.begin(), counts.end(), 1), std::ssize(counts)) << name;
  }
}

TEST(Layout, AllWidthsShareAnArena) {
  const std::string model = bags_model(8, 2, R"("rows": 1024, "dim": 128)", 1, "sgd");
  // Device 0 has a table of width 128. Device 1 has the other, as two cells of width 64.
  const Compilation compilation =
      placed(model, parse_cluster("v5e:1x2", ""), {Placement::grid(1, 1, {0}, 2), Placement::grid(1, 2, {1, 1}, 2)});
  EXPECT_EQ(compilation.layout().groups.size(), 2);
  ASSERT_EQ(compilation.layout().buffers.size(), 1);
  EXPECT_EQ(compilation.layout().buffers[0].shape, (Sizes{1024, 128}));
}

}  // namespace
}  // namespace shardwright
