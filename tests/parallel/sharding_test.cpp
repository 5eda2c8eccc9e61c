#include "parallel/sharding.h"

#include "graph/expr.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

Mesh two_by_three() { return {{{"x", 2}, {"y", 3}}}; }

TEST(Mesh, GroupsDifferOnlyAlongTheirAxes) {
  EXPECT_EQ(two_by_three().groups({0}), (std::vector<Sizes>{{0, 3}, {1, 4}, {2, 5}}));
  EXPECT_EQ(two_by_three().groups({1, 0}), (std::vector<Sizes>{{0, 3, 1, 4, 2, 5}}));
}

TEST(Sharding, SplittingAMatmulsInnerFactorLeavesASumPending) {
  Graph graph;
  const Expr x = argument(graph, {DType::Float32, {{7, 1}, {.size = 6}}});
  const NodeId product = matmul(x, argument(graph, {DType::Float32, fixed_dims({6, 5})})).id;
  const NodeSharding shardings = shard_node(graph, graph[product], {{0, 1}});
  EXPECT_EQ(shardings.operands[0], (Sharding{{{0}, {1}}}));
  EXPECT_EQ(shardings.operands[1], (Sharding{{{1}, {}}}));
  EXPECT_EQ(shardings.result, (Sharding{{{0}, {}}, {1}}));
  // The batch of 7 is padded to 12, a multiple of all six devices.
  EXPECT_EQ(local_shape(x.type(), shardings.operands[0], two_by_three()), (Sizes{6, 2}));
}

TEST(Sharding, AReshardFinishesSumsThenGathersThenSlices) {
  const std::vector<ReshardStep> steps = plan_reshard({{{0}, {}}, {1}}, {{{}, {0}}});
  ASSERT_EQ(steps.size(), 3);
  EXPECT_TRUE(steps[0].kind == ReshardStep::Kind::AllReduce && steps[0].axes == Sizes{1});
  EXPECT_TRUE(steps[1].kind == ReshardStep::Kind::AllGather && steps[1].dim == 0);
  EXPECT_TRUE(steps[2].kind == ReshardStep::Kind::Slice && steps[2].dim == 1);
  EXPECT_TRUE(plan_reshard({{{0}, {}}}, {{{0}, {}}}).empty());
}

}  // namespace
}  // namespace shardwright
