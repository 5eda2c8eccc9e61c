#include "kernels/lookup_rules.h"

#include "tests/helpers.h"

namespace shardwright {
namespace {

TEST(LookupRules, PaddingIsAnIdOfMinusOneOrAWeightThatDevicesTakeForZero) {
  EXPECT_TRUE(is_padding(-1, 2));
  EXPECT_TRUE(is_padding(7, -0.0F));
  EXPECT_TRUE(is_padding(7, 1e-40F));
  EXPECT_FALSE(is_padding(-2, 1e-37F));
  EXPECT_FALSE(is_padding(7, NAN));
}

TEST(LookupRules, ADivisorCountsMagnitudesAndIsNeverZero) {
  const std::vector<float> weights = {3, -4};
  EXPECT_EQ(divisor_of(Combiner::Mean, weights), 7);
  EXPECT_EQ(divisor_of(Combiner::Sqrtn, weights), 5);
  EXPECT_EQ(divisor_of(Combiner::Sum, weights), 1);
  EXPECT_EQ(divisor_of(Combiner::Max, weights), 1);
  EXPECT_EQ(divisor_of(Combiner::Mean, std::vector<float>{}), 1);
  EXPECT_EQ(divisor_of(Combiner::Sqrtn, std::vector{1e-30F}), 1) << "its square is zero";
}

TEST(LookupRules, AMaximumStartsFromTheFirstRowAndKeepsANan) {
  std::vector<float> result(3);
  pool_row(Combiner::Max, 2, std::vector<float>{-3, 1, 1}, true, result.data());
  pool_row(Combiner::Max, 1, std::vector<float>{-7, 5, NAN}, false, result.data());
  EXPECT_THAT(result, testing::ElementsAre(-6, 5, testing::IsNan()));
}

}  // namespace
}  // namespace shardwright
