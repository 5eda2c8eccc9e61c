#include "strategies/tables/group_bound.h"

#include "tests/helpers.h"

namespace shardwright {
namespace {

FormInGroup asked_for(int64_t group, double mean, double peak, double bytes = 0) {
  return {.group = group, .mean_bytes = bytes, .loads = {.mean = {mean}, .peak = {peak}}};
}

void expect_bound(std::vector<LikeTables> kinds, double best) {
  const double bound = bound_by_groups(std::move(kinds), 10, best);
  EXPECT_LE(bound, best * (1 + 1e-9));
  EXPECT_GE(bound, best * 0.97);
}

TEST(GroupBound, EachGroupWaitsForItsOwnPeak) {
  expect_bound({{1, {asked_for(0, 1, 5)}}, {1, {asked_for(1, 1, 4)}}}, 9);
  expect_bound({{1, {asked_for(0, 1, 5)}}, {1, {asked_for(0, 1, 4)}}}, 5);
}

TEST(GroupBound, EachLoadHasItsOwnFullestDevice) {
  const FormInGroup crowded{.loads = {.mean = {0, 1}, .peak = {0, 7}}};
  expect_bound({{1, {crowded}}, {20, {asked_for(0, 1, 2)}}}, 27);
}

TEST(GroupBound, MemoryForcesSomeTablesIntoSlowerForms) {
  // Two of the four have room for the fast form.
  expect_bound({{4, {asked_for(0, 1, 1, 5), asked_for(0, 3, 3, 0)}}}, 8);
}

}  // namespace
}  // namespace shardwright
