#include <algorithm>
#include <cmath>

#include "codegen/stablehlo.h"
#include "driver/compile.h"
#include "graph/loading/load.h"
#include "graph/ops/primitive.h"
#include "graph/ops/scans.h"
#include "run/common.h"
#include "runtime/random_data.h"
#include "runtime/verifier.h"
#include "strategies/storage.h"

namespace shardwright {
namespace {

constexpr double kTolerance = 1e-4;
/// For matmuls in less than float32, where a last bit of float32 can decide how an operand is rounded.
constexpr double kBfloat16Tolerance = 3e-2;
constexpr int64_t kMostSteps = 10'000;

// What the reference evaluator holds and does in a few seconds.
constexpr double kMostTableElements = 4e6;
constexpr double kMostBatchElements = 3e7;
constexpr double kMostMultiplications = 4e9;
constexpr double kMostDenseElements = 1e8;

/// The most rows that tables may keep, if some must lose any.
std::optional<int64_t> cut_rows(const Compilation& compilation) {
  int64_t least = 1;
  int64_t most = 1;
  for (size_t t = 0; t < compilation.model.tables.size(); ++t) {
    least = std::max(least, compilation.plan().tables[t].row_parts);
    most = std::max(most, compilation.model.tables[t].rows());
  }
  const auto elements = [&](int64_t rows) {
    double total = 0;
    for (const Table& table : compilation.model.tables)
      total += static_cast<double>(std::min(rows, table.rows()) * table.width());
    return total;
  };
  int64_t rows = most;
  while (rows > least && elements(rows) > kMostTableElements) rows = std::max(least, rows * 7 / 8);
  return rows < most ? std::optional(rows) : std::nullopt;
}

/// `rows` are the most that a table is left with.
std::optional<int64_t> cut_batch(const Compilation& compilation, int64_t rows) {
  const Graph& graph = compilation.step.graph;
  double elements = 0;
  double multiplications = 0;
  for (size_t i = 0; i < graph.size(); ++i) {
    const Node& node = graph[static_cast<NodeId>(i)];
    const auto size = [&](size_t input) { return static_cast<double>(graph[node.inputs[input]].type.elements()); };
    if (!node.type.has_batch()) continue;
    elements += static_cast<double>(node.type.elements());
    if (node.op == Op::Lookup) elements += 2 * size(1) * static_cast<double>(node.type.dims.back().size);
    if (family_of(node.op) == OpFamily::Scan) {
      // The reference goes through the rows for each query, several times, and is slower at that than in a matmul.
      constexpr double kWeight = 16;
      multiplications += kWeight * size(ScanQueries) *
                         static_cast<double>(std::min(rows, graph[node.inputs[ScanTable]].type.dims[0].size));
    }
    if (node.op == Op::Einsum) multiplications += 1.5 * size(0) * static_cast<double>(node.type.dims.back().size);
  }
  const double excess = std::max(elements / kMostBatchElements, multiplications / kMostMultiplications);
  if (excess <= 1) return std::nullopt;
  return std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(compilation.model.batch) / excess));
}

/// The same model under the same placements, at a size and a precision that the reference evaluator can follow.
std::optional<Compilation> cut_down(const Compilation& compilation, VerifyResult& result) {
  double dense = 0;
  for (const Parameter& parameter : compilation.model.dense) dense += static_cast<double>(product(parameter.shape));
  if (dense > kMostDenseElements) {
    bad_input("",
              "the dense layers have {:.0f} million weights, and the reference evaluator's limit is {:.0f} million; "
              "verify the model with narrower layers",
              dense / 1e6, kMostDenseElements / 1e6);
  }
  result.rows_cut_to = cut_rows(compilation);
  result.batch_cut_to = cut_batch(compilation, result.rows_cut_to.value_or(kInt64Max));
  if (!result.rows_cut_to && !result.batch_cut_to && !compilation.model.bfloat16_exchanges) return std::nullopt;
  LoadOptions smaller{.batch = result.batch_cut_to, .mode = compilation.model.mode()};
  Sizes ids = most_ids_of_a_batch(compilation.model);
  for (size_t t = 0; t < ids.size(); ++t) {
    const Table& table = compilation.model.tables[t];
    ids[t] = ids[t] / compilation.model.batch * result.batch_cut_to.value_or(compilation.model.batch);
    if (result.rows_cut_to) smaller.most_rows[table.name] = std::max(*result.rows_cut_to, table.keyed ? ids[t] : 0);
  }
  for (const auto& [table, least_rows] : tables_of_items(compilation.model)) {
    const auto cut = smaller.most_rows.find(compilation.model.tables[table].name);
    if (cut != smaller.most_rows.end()) cut->second = std::max(cut->second, least_rows);
  }
  std::vector<Placement> placements = compilation.plan().tables;
  for (const Group& group : compilation.layout().groups) {
    for (const int64_t table : group.tables) placements[table].exchange = group.exchange;
  }
  try {
    Model model = load_model(compilation.model.text, "model.json", smaller);
    model.bfloat16_exchanges = false;
    for (size_t t = 0; t < ids.size(); ++t) {
      if (compilation.model.tables[t].is_on_host())
        model.tables[t].cache_rows = std::max(least_cache_rows(model.tables[t], ids[t]), placements[t].row_parts);
    }
    return compile_like(compilation, std::move(model), placements);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    bad_input(error.place(),
              "the batch is too large to verify, and this shape keeps it from being cut down; write \"batch\" or -1 "
              "for its batch axis");
  }
}

/// Full batches alternate with partial ones.
void fill(const Model& model, int64_t number, Batch& batch) {
  const int64_t samples = number % 2 == 0 ? model.batch : ceil_div(model.batch * 2, 3);
  fill_randomly(model, number * model.batch, samples, RandomIds::Awkward, batch);
}

}  // namespace

VerifyResult verify(const Compiled& compiled, const VerifyOptions& options) {
  if (options.steps < 1 || options.steps > kMostSteps)
    bad_input("--steps", "it is {}; choose from 1 to {}", options.steps, kMostSteps);
  const Backend backend = find_backend(options.backend, compiled.internals().plan().cluster);
  VerifyResult result;
  const std::optional<Compilation> smaller = cut_down(compiled.internals(), result);
  const Compilation& compilation = smaller ? *smaller : compiled.internals();
  const Model& model = compilation.model;
  result.tolerance = kTolerance;
  if (has_coarse_matmuls(model, backend.platform)) result.tolerance = kBfloat16Tolerance;
  result.ran_on = describe_devices(backend, compilation.devices());
  if (smaller) {
    // The full-size programs are not run, so they must at least be the ones that the same lowering gives.
    for (const SizedProgram& sized : compiled.internals().partitioned.programs) {
      if (stored_text(sized) == compiled.internals().stablehlo.at(sized.program.name)) continue;
      result.max_error = INFINITY;
      result.worst =
          sized.program.name + ".mlir, which has been changed since it was compiled; compile the model again";
      return result;
    }
    Names cuts;
    if (result.rows_cut_to)
      cuts.push_back(fmt::format("its tables cut down to at most {}", counted(*result.rows_cut_to, "row")));
    if (result.batch_cut_to)
      cuts.push_back(fmt::format("its batch cut down to {}", format_count(*result.batch_cut_to)));
    if (compiled.internals().model.bfloat16_exchanges)
      tell(options.on_message,
           "What exchanges in bfloat16 round depends on the plan, so they are verified in float32.");
    if (!cuts.empty())
      tell(options.on_message, fmt::format("The model is too large for the reference evaluator, so it is verified with "
                                           "{}, under the same placements.",
                                           list_words(cuts, "and")));
  }

  DeviceSession session(compilation, backend);
  result.ran_on = session.description();
  Verifier verifier(session, result.tolerance);
  Difference worst = verifier.check_init();
  Batch batch(model, compilation.partitioned.program("predict").program);
  for (const int64_t number : {0, 1}) {
    fill(model, number, batch);
    worst.merge(verifier.check_predict(batch));
  }
  if (model.loss) batch = Batch(model, compilation.partitioned.program("train").program);
  // A real fault shows in the next batch too, so only a few steps may be set aside.
  int64_t set_aside = 0;
  while (model.loss && result.steps < options.steps && worst.error <= result.tolerance) {
    fill(model, result.steps + 2 * set_aside + 2, batch);
    const StepComparison step = verifier.check_step(batch);
    if (step.difference.error > result.tolerance && step.on_a_kink && set_aside < options.steps) {
      ++set_aside;
      tell(options.on_message,
           "A step differed where a relu was within rounding of 0, or a maximum of a tie, so it was set aside for "
           "another batch.");
      continue;
    }
    if (!step.result.applied && step.difference.error <= result.tolerance) {
      fail(ErrorKind::Diverged, "",
           "a gradient is NaN or too large for float32 at step {}, in the reference evaluator too, so there is no "
           "update to compare; lower the learning rate, or look for a division by zero",
           result.steps + 1);
    }
    worst.merge(step.difference);
    ++result.steps;
  }
  result.ok = worst.error <= result.tolerance;
  result.max_error = worst.error;
  result.worst = worst.where;
  return result;
}

}  // namespace shardwright
