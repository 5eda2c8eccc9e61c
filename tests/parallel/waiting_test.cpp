// What the dense layers wait for in the programs that accelerators get. XLA can overlap only what is independent.

#include <algorithm>
#include <set>

#include "tests/compiling.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

constexpr const char* kTwoTowersOfWork = R"({"format": 1, "batch": 4096,
  "inputs": {"ids{i}": {"dtype": "int32", "shape": ["batch", 4], "count": 2},
             "x": {"dtype": "float32", "shape": ["batch", 13]}, "label": {"dtype": "float32", "shape": ["batch", 1]}},
  "tables": {"t{i}": {"rows": 100000, "dim": 16, "count": 2}},
  "nodes": [{"name": "e{i}", "op": "embedding_bag", "table": "t{i}", "inputs": ["ids{i}"], "combiner": "sum", "count": 2},
            {"name": "bottom", "op": "mlp", "inputs": ["x"], "widths": [64, 16]},
            {"name": "all", "op": "concat", "inputs": ["e{i}", "bottom"], "axis": 1},
            {"name": "top", "op": "mlp", "inputs": ["all"], "widths": [64, 1]},
            {"name": "loss", "op": "bce_with_logits", "inputs": ["top", "label"]}],
  "outputs": ["top"], "loss": "loss", "optimizer": {"type": "adagrad", "learning_rate": 0.1}})";

TEST(Waiting, MatmulsWaitOnlyForTheRowsThatTheyRead) {
  const Compilation compilation = placed(kTwoTowersOfWork, parse_cluster("v5e:2x2", ""),
                                         {{.row_parts = 4}, {.row_parts = 4, .exchange = Exchange::Pool}});
  const Program& program = compilation.partitioned.step().program;
  // For each value, the exchanges of tables that it needs, by their places in the program.
  std::vector<std::set<size_t>> awaited(program.types.size());
  std::set<size_t> all_exchanges;
  std::vector<std::set<size_t>> of_matmuls;
  for (size_t i = 0; i < program.body.instructions.size(); ++i) {
    const Instruction& each = program.body.instructions[i];
    std::set<size_t> own;
    for (const ValueId id : values_used(each)) own.insert(awaited[id].begin(), awaited[id].end());
    if (each.cause.kind == Cause::Kind::Tables && !list_collectives(program, each).empty()) {
      own.insert(i);
      all_exchanges.insert(i);
    }
    for (const ValueId id : each.results) awaited[id] = own;
    if (each.opcode == Opcode::Dot) of_matmuls.push_back(own);
  }
  // Only the two layers of "bottom" need no row. All others need the lookups' exchanges, and none of the updates'.
  const auto first_needing = std::ranges::find_if_not(of_matmuls, &std::set<size_t>::empty);
  ASSERT_EQ(first_needing - of_matmuls.begin(), 2);
  for (auto later = first_needing; later != of_matmuls.end(); ++later) EXPECT_EQ(*later, *first_needing);
  EXPECT_GE(all_exchanges.size(), first_needing->size() + 2);
}

}  // namespace
}  // namespace shardwright
