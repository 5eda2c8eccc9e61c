#include "strategies/stored_plan.h"

#include "codegen/decisions.h"
#include "support/json.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

TEST(StoredPlan, AnyPlanComesBackWithTheSamePrograms) {
  for (int seed = 0; seed < case_count(60); ++seed) {
    const Compilation before = random_compilation(seed);
    Json file = decisions_json(before);
    const Plan plan = read_plan(Field(file, "plan"), before.model, before.step, before.plan().cluster);
    const Compilation after = compile_planned(before.model, before.step, plan);
    EXPECT_TRUE(after.stablehlo == before.stablehlo) << seed;
    EXPECT_EQ(after.partitioned.cost.seconds(), before.partitioned.cost.seconds()) << seed;
    EXPECT_EQ(one_line(decisions_json(after)), one_line(file)) << seed;
  }
}

}  // namespace
}  // namespace shardwright
