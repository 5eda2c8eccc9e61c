// A table is scored in a loop over blocks of its rows. So the scores of a large table never exist all at once, and a
// runtime cannot fold a quantized table into a constant of floats.

#include <cmath>
#include <limits>

#include "graph/ops/scans.h"
#include "onnx_writer/primitives.h"

namespace shardwright::onnx {
namespace {

/// A block has about this many scores, and no more elements of rows.
constexpr int64_t kScoresOfABlock = 1 << 20;
constexpr int64_t kFewestRowsOfABlock = 256;

/// From the scores [queries, rows] of the rows from `start` to below `end`, and the state before, the state after.
using Fold = std::function<Values(Value scores, Value start, Value end, const Values& state)>;

/// Those of the queries, less their last axis, as one.
Dim all_queries(const Site& site) {
  const TensorType& type = site.graph[site.node.inputs[ScanQueries]].type;
  const int64_t width = type.dims.back().size;
  return {type.elements() / width, type.sample_elements() / width};
}

Values fold_blocks(const Site& site, const StoredTable& table, int64_t first, int64_t stop, const Values& state,
                   const Fold& fold) {
  Builder& builder = site.shapes.builder();
  const auto& scan = site.node.get<attributes::Scan>();
  const Dim count = all_queries(site), width = site.dims_of(ScanQueries).back();
  const Value queries = site.shapes.reshape(site.factor(site.operands[ScanQueries]), {count, width});
  const Value block = maximum(kScoresOfABlock / maximum(site.shapes.size_of(count), width.size),
                              std::max(kFewestRowsOfABlock, scan.rows));
  // TopK of no queries stops the process in some releases of ONNX Runtime.
  const Value rounds = (block + (stop - first - 1)) / block * minimum(site.shapes.size_of(count), 1);
  return builder.loop(rounds, state, [&](Value round, const Values& before) {
    const Value start = round * block + first, end = minimum(start + block, stop);
    const Value ids = call("Range", {start, end, builder.scalar(Element::Int64, 1)});
    const Value rows = site.factor(quantized(table.read(ids), scan.quantization));
    return fold(call("Gemm", {queries, rows}, {{"transB", int64_t{1}}}), start, end, before);
  });
}

}  // namespace

Value top_rows(const Site& site, const StoredTable& table, int64_t first, int64_t stop) {
  Builder& builder = site.shapes.builder();
  const int64_t k = site.node.get<attributes::Scan>().rows;
  const Dims dims = {all_queries(site), {k}};
  const Settings along_rows = {{"axis", int64_t{1}}};
  const auto keep_best = [&](Value scores, Value start, Value end, const Values& best) -> Values {
    if (site.operands.size() > ScanIds) {
      const Value left_out = cast(site.operands[ScanIds], Element::Int64);
      const Value is_here = (left_out >= start) & (left_out < end);
      scores = call("ScatterElements", {scores, where(is_here, left_out - start, 0), where(is_here, -INFINITY, 0)},
                    {{"axis", int64_t{1}}, {"reduction", std::string("add")}});
    }
    // TopK gives a tie to the earlier place. That is the lower id, or for -inf one of the places that nothing has
    // filled.
    const Value all = concat({best[0], where(is_nan(scores), -INFINITY, scores)}, 1);
    const Values top =
        builder.add_with_results("TopK", {all, builder.integers({k})}, {Element::Float, Element::Int64}, along_rows);
    const Value kept = call("GatherElements", {best[1], minimum(top[1], k - 1)}, along_rows);
    return {top[0], where(top[1] < k, kept, top[1] + (start - k))};
  };
  const Values none = {site.shapes.full(Element::Float, dims, -INFINITY), site.shapes.full(Element::Int64, dims, -1)};
  const Values best = fold_blocks(site, table, first, stop, none, keep_best);
  const Value quotients = best[1] / kIdBase, remainders = best[1] - quotients * kIdBase;
  return site.shapes.reshape(concat({best[0], cast(quotients, Element::Float), cast(remainders, Element::Float)}, 1),
                             site.node.type.dims);
}

Value log_sum_rows(const Site& site, const StoredTable& table, int64_t first, int64_t stop) {
  const Dims dims = {all_queries(site), {1}};
  // The state is the largest score so far, and the sum of the exponentials relative to it.
  const auto add_block = [](Value scores, Value /*start*/, Value /*end*/, const Values& state) -> Values {
    const Value top = maximum(state[0], reduce("ReduceMax", scores, {1}, true));
    return {top,
            state[1] * call("Exp", {state[0] - top}) + reduce("ReduceSum", call("Exp", {scores - top}), {1}, true)};
  };
  const Values none = {site.shapes.full(Element::Float, dims, std::numeric_limits<float>::lowest()),
                       site.shapes.full(Element::Float, dims, 0)};
  const Values sums = fold_blocks(site, table, first, stop, none, add_block);
  const Value targets = site.shapes.reshape(site.operands[ScanIds], dims);
  const Value log_sums = where((targets >= first) & (targets < stop), sums[0] + call("Log", {sums[1]}), 0);
  // Only a gradient reads the other columns.
  return site.shapes.reshape(pad(log_sums, 1, site.node.type.dims.back().size - 1), site.node.type.dims);
}

}  // namespace shardwright::onnx
