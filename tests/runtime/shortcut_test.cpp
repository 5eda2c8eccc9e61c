// Which programs get our kernels, and that those give what the portable ops give.

#include <cstdlib>

#include "parallel/blocks/kernel_calls.h"
#include "parallel/passes/prepare.h"
#include "runtime/random_data.h"
#include "shardwright/engine.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/harness.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

/// The random cases with even seeds are planned for CPU devices, and every other one of those for shared memory.
Compilation planned_for_cpu(int number) { return random_compilation(2 * number); }

std::map<std::string_view, int> count_calls(const Program& program) {
  std::map<std::string_view, int> counts;
  for_each_instruction(program.body, [&](const Instruction& each, double /*times*/) {
    ++counts[each.opcode == Opcode::Kernel ? each.get<details::Kernel>().name : stablehlo_name(each.opcode)];
  });
  return counts;
}

TEST(Shortcuts, LeaveNoSortAndAreInNoStoredProgram) {
  using namespace kernel_names;
  std::map<std::string_view, int> plans_with;
  for (int number = 0; number < 40; ++number) {
    const Compilation compilation = planned_for_cpu(number);
    for (const SizedProgram& sized : compilation.partitioned.programs) {
      EXPECT_EQ(compilation.stablehlo.at(sized.program.name).find("custom_call"), std::string::npos) << number;
      for (const auto& [name, count] : count_calls(prepare_for(sized.program, target_for(Platform::Cpu))))
        ++plans_with[name];
    }
  }
  EXPECT_EQ(plans_with["sort"], 0);
  EXPECT_EQ(plans_with["dot_general"], 0);
  for (const std::string_view name : {kAddRows, kClearRows, kReadRows, kSortEntries, kRoute, kUpdateRows, kPoolKept,
                                      kKeptGradients, kMagnitude, kMatmul})
    EXPECT_GE(plans_with[name], 5) << name;
}

TEST(SharedMemory, LeavesNoCollectiveThatCouldBlockAThread) {
  Target target = target_for(Platform::Cpu);
  target.shares_memory = true;
  std::map<std::string_view, int> plans_with;
  for (int number = 0; number < 40; number += 2) {
    const Compilation compilation = planned_for_cpu(number);
    for (const auto& [name, count] : count_calls(prepare_for(compilation.partitioned.step().on(target), target)))
      ++plans_with[name];
  }
  for (const char* name : {"all_reduce", "all_gather", "all_to_all", "reduce_scatter"})
    EXPECT_EQ(plans_with[name], 0) << name;
  for (const std::string_view name : {kernel_names::kPoolRows, kernel_names::kExchange, kernel_names::kReduce})
    EXPECT_GE(plans_with[name], 5) << name;
}

/// Memory is predicted from the stored programs, so those for shared memory must need no more.
TEST(SharedMemory, NeedsNoMoreRoomThanWasPredicted) {
  const Cluster cluster = parse_cluster("cpu:4", "");
  const Client client(find_backend("cpu", cluster), 4);
  for (const Placement& placement : {Placement{.row_parts = 4}, Placement{.exchange = Exchange::Pool},
                                     Placement{.column_parts = 4}, Placement{.exchange = Exchange::AllReduce}}) {
    const Compilation compilation = placed(bags_model(8192, 1, R"("rows": 500, "dim": 4)", 32), cluster, {placement});
    const Executable executable = client.compile(text_for(compilation, "train", target_of(client.traits())));
    EXPECT_LE(client.memory_of(executable).total(), compilation.partitioned.peak().total()) << describe(placement, 4);
  }
}

TEST(DenseKernels, TakeOverALayerAndItsGradient) {
  const std::string model =
      R"({"format": 1, "batch": 9, "loss": "loss", "optimizer": {"type": "sgd", "learning_rate": 0.1},
    "inputs": {"x": {"dtype": "float32", "shape": ["batch", 5]}, "y": {"dtype": "float32", "shape": ["batch", 1]}},
    "nodes": [{"name": "wide", "op": "mlp", "inputs": ["x"], "widths": [300, 18], "final_activation": "relu"},
              {"name": "rows", "op": "reshape", "inputs": ["wide"], "shape": ["batch", 6, 3]},
              {"name": "dots", "op": "dot_interaction", "inputs": ["rows"]},
              {"name": "logit", "op": "linear", "inputs": ["dots"], "units": 1},
              {"name": "loss", "op": "bce_with_logits", "inputs": ["logit", "y"]}]})";
  Harness harness(placed(model, parse_cluster("cpu:2", ""), {}));
  const Program program = prepare_for(harness.compilation().partitioned.step().on(harness.target()), harness.target());
  std::map<std::string_view, int> counts = count_calls(program);
  EXPECT_EQ(counts[kernel_names::kMatmul], 10);
  EXPECT_EQ(counts[kernel_names::kSumColumns], 2);
  EXPECT_EQ(counts[kernel_names::kPickColumns], 2);
  for_each_instruction(program.body, [&](const Instruction& each, double /*times*/) {
    const bool is_wide =
        program.types[each.results[0]].shape == Sizes{5, 300} && each.cause.kind != Cause::Kind::Update;
    EXPECT_FALSE(is_wide && (each.opcode == Opcode::Maximum || each.opcode == Opcode::Add)) << each.cause.text;
  });
  Batch batch = harness.batch();
  fill_randomly(harness.compilation().model, 0, 7, RandomIds::Awkward, batch);
  EXPECT_TRUE(harness.step(batch).applied);
}

TEST(Shortcuts, AreNotCutInHalfInAnEngine) {
  for (const char* exchange : {"fetch", "pool"}) {
    const auto table = [](const char* name, double rate) {
      return embedding::TableConfig{.name = name, .vocabulary_size = 100, .dim = 4, .optimizer = {{"sgd", rate}}};
    };
    const Json hints = {{"format", 1}, {"tables", {{"*", {{"row_parts", 2}, {"exchange", exchange}}}}}};
    embedding::Engine engine({{{"a", table("slow", 0.1)}, {"b", table("fast", 0.2)}}},
                             {.plan = {.cluster = "cpu:2", .hints_json = hints.dump()}});
    engine.build(4);
    EXPECT_EQ(engine.program("lookup").stablehlo.find("stablehlo.sort"), std::string::npos) << exchange;
    for (const std::string_view name : {kernel_names::kRoute, kernel_names::kSortEntries})
      EXPECT_EQ(engine.program("update").stablehlo.find(name), std::string::npos) << exchange;
  }
}

TEST(Shortcuts, AreNotInAPlanForAnotherChip) {
  for (int seed = 1; seed < 20; seed += 2) {
    const Compilation compilation = random_compilation(seed);
    EXPECT_EQ(text_for(compilation, "train", target_for(Platform::Cpu)).find("custom_call"), std::string::npos) << seed;
  }
}

class WithoutKernels : public testing::TestWithParam<int> {};

/// The harness holds each against the reference evaluator.
TEST_P(WithoutKernels, AStepGivesTheSameLossAndCounts) {
  const auto train = [&](const char* kernels) {
    setenv("SHARDWRIGHT_KERNELS", kernels, 1);
    Harness harness(planned_for_cpu(GetParam()));
    unsetenv("SHARDWRIGHT_KERNELS");
    EXPECT_EQ(harness.target().takes_shortcuts, std::string_view(kernels) == "on");
    const Model& model = harness.compilation().model;
    Batch batch = harness.batch();
    fill_randomly(model, 0, model.batch, RandomIds::Awkward, batch);
    harness.step(batch);
    return harness.step(batch);
  };
  const StepResult with = train("on"), without = train("off");
  EXPECT_NEAR(with.loss, without.loss, Harness::kTolerance * std::max(1.0, std::abs(without.loss)));
  EXPECT_EQ(with.counters.out_of_range, without.counters.out_of_range);
  if (planned_for_cpu(GetParam()).plan().cluster.chip.shared_memory) return;  // It has no rounds.
  EXPECT_EQ(with.counters.lookup_rounds, without.counters.lookup_rounds);
  EXPECT_EQ(with.counters.update_rounds, without.counters.update_rounds);
}

INSTANTIATE_TEST_SUITE_P(Seeds, WithoutKernels, testing::Range(0, case_count(16) / 4));

}  // namespace
}  // namespace shardwright
