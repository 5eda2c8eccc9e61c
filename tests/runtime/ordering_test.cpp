// No device can wait in two collectives at once.

#include "parallel/passes/ordering.h"

#include <set>

#include "shardwright/engine.h"
#include "tests/helpers.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

/// Those of a loop with collectives, and another or a collective, of which neither needs the other.
int64_t unordered_pairs(const Program& program) {
  std::vector<std::set<size_t>> needs(program.types.size());
  std::vector<bool> is_loop;
  int64_t pairs = 0;
  for (const Instruction& instruction : program.body.instructions) {
    std::set<size_t> own;
    for (const ValueId id : values_used(instruction)) own.insert(needs[id].begin(), needs[id].end());
    if (!list_collectives(program, instruction).empty()) {
      is_loop.push_back(instruction.opcode == Opcode::While);
      for (size_t earlier = 0; earlier + 1 < is_loop.size(); ++earlier)
        pairs += (is_loop[earlier] || is_loop.back()) && !own.contains(earlier) ? 1 : 0;
      own.insert(is_loop.size() - 1);
    }
    for (const ValueId id : instruction.results) needs[id] = own;
  }
  return pairs;
}

TEST(Ordering, NoCollectiveIsIndependentOfALoopWithCollectives) {
  int64_t before = 0;
  for (int seed = 0; seed < 20; ++seed) {
    const Compilation compilation = random_compilation(seed);
    const Program& program = compilation.partitioned.step().program;
    before += unordered_pairs(program);
    EXPECT_EQ(unordered_pairs(with_ordered_collectives(program)), 0) << seed;
  }
  EXPECT_GT(before, 20);
}

TEST(Ordering, AnEngineEmitsItsProgramsForCpuDevicesInOrder) {
  const embedding::TableConfig narrow{.name = "narrow", .vocabulary_size = 100, .dim = 2, .sharding = "row"};
  const embedding::TableConfig wide{.name = "wide", .vocabulary_size = 100, .dim = 4, .sharding = "row"};
  embedding::Engine engine({{{"a", narrow}, {"b", wide}}, embedding::OptimizerConfig{}},
                           {.plan = {.cluster = "cpu:2"}});
  engine.build(4);
  const Compiled compiled = engine.compiled();
  for (const char* name : {"lookup", "update"}) {
    const Program& program = compiled.internals().partitioned.program(name).program;
    const auto loops = std::ranges::count(program.body.instructions, Opcode::While, &Instruction::opcode);
    EXPECT_GE(loops, 2) << name;
    EXPECT_EQ(unordered_pairs(program), 0) << name;
  }
}

}  // namespace
}  // namespace shardwright
