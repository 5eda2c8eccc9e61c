// The form that NPU compilers take, and the lint that holds programs to it.

#include "codegen/lint.h"
#include "codegen/stablehlo.h"
#include "parallel/blocks/random.h"
#include "parallel/passes/legalize.h"
#include "runtime/client.h"
#include "tests/compiling.h"
#include "tests/helpers.h"
#include "tests/runtime/harness.h"
#include "tests/runtime/random_plan.h"

namespace shardwright {
namespace {

Refusals npu_refusals() { return built_in_chip("trainium2", "").refuses; }
/// Those that the builder itself works around.
Refusals simple_refusals() { return built_in_chip("ascend910b", "").refuses; }

using Lowering = std::function<Value(Builder&, Value)>;

/// On two devices, each of which is given 4 integers.
Program on_integers(const Lowering& work, const Refusals& refuses) {
  Builder builder("test", {{{"all", 2}}}, {.refuses = refuses});
  const Sharding split = Sharding::by_device(1, builder.mesh());
  const Value x = builder.argument({Role::Input, "x", {DType::Int32, {4}}, split});
  builder.result({Role::Output, "y", {}, split}, flatten(work(builder, x)));
  return std::move(builder).finish();
}

std::vector<std::int32_t> first_result(const Program& program, const std::vector<std::int32_t>& given) {
  Client client(find_backend("cpu", parse_cluster("cpu:2", "")), 2);
  const ArrayType& type = program.arguments[0].type;
  const Runtime::Handles arguments = {client.upload(given.data(), type, 0), client.upload(&given[4], type, 1)};
  std::vector<std::int32_t> result(program.results[0].type.elements());
  client.download(client.execute(client.compile(print_stablehlo(program)), {arguments})[0][0],
                  std::as_writable_bytes(std::span(result)));
  return result;
}

Names findings(const std::string& text, const Refusals& refuses = npu_refusals()) {
  Names found;
  for (const RefusedOp& op : lint_stablehlo(text, refuses)) found.push_back(fmt::format("{} {}", op.op, op.refusal));
  return found;
}

TEST(Npu, EachRefusedOpIsFoundAndItsSubstituteGivesTheSame) {
  const auto scattered = [](Reduction reduction) -> Lowering {
    return [=](Builder& builder, Value x) { return scatter(x, builder.integers({3, 9, 0, 1}), x, {reduction}); };
  };
  const std::vector<std::pair<std::string, Lowering>> cases = {
      {"all_reduce integer_reductions", [](Builder&, Value x) { return all_reduce(x, Reduction::Min, {0}); }},
      {"reduce_scatter integer_reductions", [](Builder&, Value x) { return reduce_scatter(x / 2, 0, {0}); }},
      {"scatter integer_scatters", scattered(Reduction::Replace)},
      {"scatter integer_scatters",
       [&](Builder& builder, Value x) { return scattered(Reduction::Sum)(builder, x / 2); }},
      {"sort sort_comparators", [](Builder&, Value x) { return sort({x & 1, x}, {2, false})[1]; }}};
  const std::vector<std::int32_t> given = {2147483647, -2147483647, 16777217, -65536, 5, -1, 16777219, 0};
  for (const auto& [finding, work] : cases) {
    const Program plain = on_integers(work, {});
    const Program portable = on_integers(work, simple_refusals());
    EXPECT_THAT(findings(print_stablehlo(plain), simple_refusals()), ElementsAre(finding));
    EXPECT_THAT(findings(print_stablehlo(plain), {.conditionals = true}), ElementsAre());
    EXPECT_THAT(findings(print_stablehlo(portable), simple_refusals()), ElementsAre());
    EXPECT_EQ(first_result(portable, given), first_result(plain, given)) << finding;
  }
}

TEST(Npu, EveryIndexIsBroughtIntoBounds) {
  const auto scattered = [](const Sizes& places, Reduction reduction) -> Lowering {
    return [=](Builder& builder, Value x) {
      const Value floats = convert(x, DType::Float32);
      return convert(scatter(floats, builder.integers(places), floats * 3, {reduction}), DType::Int32);
    };
  };
  const std::vector<std::pair<std::string, Lowering>> cases = {
      {"gather", [](Builder&, Value x) { return gather(x, x); }},
      {"dynamic_slice", [](Builder&, Value x) { return dynamic_slice(x, 0, element(x, 2), 2); }},
      {"dynamic_update_slice", [](Builder&, Value x) { return dynamic_update(x, element(x, 1), slice(x, 0, 0, 3)); }},
      {"scatter", scattered({3, 9, -1, 1}, Reduction::Replace)},
      {"scatter", scattered({4, 9, -1, 4}, Reduction::Replace)},
      {"scatter", scattered({3, 4, 3, -7}, Reduction::Sum)},
      {"scatter", scattered({0, 4, 0, -1}, Reduction::Max)}};
  const std::vector<std::int32_t> given = {2, -5, 70, 1, 0, 0, 0, 0};
  for (const auto& [op, work] : cases) {
    const Program plain = on_integers(work, {}), portable = legalized(on_integers(work, npu_refusals()));
    EXPECT_THAT(findings(print_stablehlo(plain)), ElementsAre(op + " indices_out_of_bounds"));
    EXPECT_THAT(findings(print_stablehlo(portable)), ElementsAre());
    EXPECT_EQ(first_result(portable, given), first_result(plain, given)) << op;
  }
}

TEST(Npu, ANetworkSortsAnyNumberOfKeysStably) {
  for (const int64_t n : {1, 2, 3, 8, 13, 100, 257}) {
    const Lowering work = [&](Builder& builder, Value x) {
      const Value places = builder.iota({n}, 0);
      return sort({(places * places * 31 + element(x, 0)) % 7, places}, {.keys = 1, .stable = true})[1];
    };
    const Program plain = on_integers(work, {}), portable = legalized(on_integers(work, npu_refusals()));
    EXPECT_THAT(findings(print_stablehlo(plain)), ElementsAre("sort sorts"));
    EXPECT_THAT(findings(print_stablehlo(portable)), ElementsAre());
    EXPECT_EQ(first_result(portable, {5, 0, 0, 0, 0, 0, 0, 0}), first_result(plain, {5, 0, 0, 0, 0, 0, 0, 0})) << n;
  }
}

TEST(Npu, TheLintTellsAFixedCountFromOneFoundAtRunTime) {
  const auto in_loop = [](bool fixed_first, bool fixed_stop) {
    const Lowering work = [=](Builder& builder, Value x) {
      return builder.repeat(fixed_first ? builder.scalar(DType::Int32, 0) : element(x, 0),
                            fixed_stop ? builder.scalar(DType::Int32, 3) : element(x, 1), {x}, 1,
                            [](Value, const Values& now) { return Values{now[0] + 1}; })[0];
    };
    return findings(print_stablehlo(on_integers(work, {})));
  };
  EXPECT_THAT(in_loop(true, true), ElementsAre());
  EXPECT_THAT(in_loop(true, false), ElementsAre("while run_time_loops"));
  EXPECT_THAT(in_loop(false, true), ElementsAre("while run_time_loops"));
}

TEST(Npu, TheLintReadsOpsAndNotNames) {
  EXPECT_THAT(
      findings(R"(%a = "stablehlo.case"(%i) ({
                          }) : (tensor<i32>) -> (tensor<f32>)
                          %b = stablehlo.add %x, %x : tensor<4xui64>
                          %c = "stablehlo.dot_general"(%x, %x) : (tensor<4xi32>, tensor<4xi32>) -> (tensor<i32>)
                          %d = stablehlo.while(%k = %x) : tensor<i32>)"),
      ElementsAre("case conditionals", "add 64_bit_integers", "dot_general integer_matmuls", "while run_time_loops"));
  EXPECT_THAT(findings(R"x(%arg0: tensor<f32> {} loc("stablehlo.if"))x"), ElementsAre());
}

TEST(Npu, RandomPlansPassTheLint) {
  for (int seed = 0; seed < case_count(50); ++seed) {
    for (const auto& [name, text] : random_compilation(seed, npu_refusals()).stablehlo)
      EXPECT_THAT(findings(text), ElementsAre()) << seed << ": " << name;
  }
}

TEST(Npu, RowsPast32BitsAreCountedWithout64BitIntegers) {
  const Lowering work = [](Builder&, Value x) {
    const auto word = [&](int64_t i) { return bitcast(slice(x, 0, i, i + 1), DType::UInt32); };
    const Halves halves = multiply_add(word(0), word(1), word(2));
    return bitcast(concatenate({halves.low, halves.high}, 0), DType::Int32);
  };
  for (const std::vector<std::int32_t>& given :
       {std::vector{-1, -1, -1, 0, 0, 0, 0, 0}, {2000000011, 1021, 1020, 0, 0, 0, 0, 0}}) {
    const auto wide = [&](size_t i) { return std::uint64_t{static_cast<std::uint32_t>(given[i])}; };
    const std::uint64_t exact = wide(0) * wide(1) + wide(2);
    EXPECT_THAT(first_result(on_integers(work, npu_refusals()), given),
                ElementsAre(static_cast<std::int32_t>(exact), static_cast<std::int32_t>(exact >> 32)));
  }
}

TEST(Npu, FixedRoundsHoldIdsThatAllGoToOneOwner) {
  Cluster cluster = parse_cluster("trainium2:4", "");
  cluster.chip.round_bytes = 8192;
  for (const bool pools : {false, true}) {
    Harness harness(placed(bags_model(32, 1, R"("rows": 4096, "dim": 5)", 8), cluster,
                           {{.row_parts = 4, .exchange = pools ? Exchange::Pool : Exchange::Fetch}}));
    Batch batch = harness.batch();
    batch.samples = 32;
    for (int64_t k = 0; k < 256; ++k) batch.set(0, k / 8, k % 8, static_cast<double>(k * 4));
    EXPECT_THAT(harness.step(batch).counters.update_rounds, ElementsAre(pools ? 16 : 1));
  }
}

TEST(Npu, FixedRoundsUpdateInPlace) {
  std::string model = bags_model(64, 2, R"("rows": 4000000, "dim": 8)", 2);
  const std::string of_square = R"("inputs": ["square"])";
  model.replace(model.find(of_square), of_square.size(), R"("inputs": ["all"])");
  const Cluster cluster = parse_cluster("trainium2:2", "");
  const Client client(find_backend("cpu", cluster), 2);
  for (const Placement& placement :
       {Placement{.row_parts = 2}, Placement{.row_parts = 2, .exchange = Exchange::Pool}}) {
    const Compilation compilation = placed(model, cluster, {placement, placement});
    for (const char* name : {"init", "train"}) {
      EXPECT_LT(client.memory_of(client.compile(compilation.stablehlo.at(name))).temporaries,
                compilation.partitioned.peak().tables / 20)
          << name << (placement.pools() ? " under pool" : " under fetch");
    }
  }
}

TEST(Npu, TheSearchPaysForTheWorstCase) {
  const std::string model = bags_model(4096, 8, R"("rows": 1000000, "dim": 32)", 4);
  const Cluster npu = parse_cluster("trainium2:8", "");
  Cluster unhindered = npu;
  unhindered.chip.refuses = {};
  const Compilation for_any_chip = searched(model, unhindered);
  const auto seconds = [](const Compilation& compilation) { return compilation.partitioned.cost.seconds(); };
  const std::vector<Placement> by_rows(8, {.row_parts = 8});
  EXPECT_GT(seconds(placed(model, npu, by_rows)), 2 * seconds(placed(model, unhindered, by_rows)));
  EXPECT_LT(seconds(searched(model, npu)), seconds(placed(model, npu, by_rows)) / 2);
  EXPECT_LE(seconds(searched(model, npu)), 1.001 * seconds(placed(model, npu, for_any_chip.plan().tables)));
}

}  // namespace
}  // namespace shardwright
