#include "parallel/ir/sharding.h"

#include "graph/expr.h"
#include "parallel/dense/reshard.h"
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
  const NodeSharding shardings = shard_node(graph, graph[product], {{0, 1}}, two_by_three());
  EXPECT_EQ(shardings.operands[0], (Sharding{{{0}, {1}}}));
  EXPECT_EQ(shardings.operands[1], (Sharding{{{1}, {}}}));
  EXPECT_EQ(shardings.result, (Sharding{{{0}, {}}, {1}}));
  // The batch of 7 is padded to 12, a multiple of all six devices.
  EXPECT_EQ(local_shape(x.type(), shardings.operands[0], two_by_three()), (Sizes{6, 2}));
}

TEST(Sharding, AReshardTakesTheCheapestCollective) {
  const Mesh mesh = two_by_three();
  const Cluster cluster = parse_cluster("h100:6", "");
  Resharder resharder(mesh, cluster);
  const auto kinds = [&](const Sharding& from, const Sharding& to) {
    std::vector<ReshardStep::Kind> found;
    for (const ReshardStep& step : resharder.path({DType::Float32, fixed_dims({6000, 6000})}, from, to).steps)
      found.push_back(step.kind);
    return found;
  };
  using enum ReshardStep::Kind;
  EXPECT_THAT(kinds({{{0}, {}}}, {{{0}, {}}}), ElementsAre());
  EXPECT_THAT(kinds({{{0}, {}}}, {{{}, {0}}}), ElementsAre(AllToAll));
  EXPECT_THAT(kinds({{{0}, {}}}, {{{}, {}}}), ElementsAre(AllGather));
  EXPECT_THAT(kinds({{{}, {}}}, {{{}, {1}}}), ElementsAre(Slice));
  EXPECT_THAT(kinds({{{0}, {}}, {1}}, {{{0}, {}}}), ElementsAre(AllReduce));
  EXPECT_THAT(kinds({{{0}, {}}, {1}}, {{{0}, {1}}}), ElementsAre(ReduceScatter));
}

}  // namespace
}  // namespace shardwright
