#include "parallel/blocks/scanning.h"

#include <bit>
#include <cmath>
#include <limits>

#include "graph/ops/scans.h"
#include "parallel/blocks/kernel_calls.h"
#include "parallel/blocks/sorting.h"

namespace shardwright {
namespace {

/// On a CPU a block stays in a core's cache. On an accelerator it must outweigh the launches of its kernels.
struct BlockSize {
  int64_t queries, rows;
};
constexpr BlockSize kCpuBlock{256, 2048}, kAcceleratorBlock{kQueriesOfAnAcceleratorBlock, 8192};

Value exponential(Value x) { return elementwise(Opcode::Exp, {x}); }

/// As many trips as it takes for `count` things, or where loops must be fixed for the `most` that there can be.
Values repeat_in_runs(Value count, int64_t most, int64_t size, const Values& state,
                      const std::function<Values(Value start, const Values&)>& body) {
  Builder& builder = *count.builder;
  const auto trips = static_cast<double>(ceil_div(most, size));
  const Value stop =
      builder.refuses().run_time_loops ? builder.scalar(DType::Int32, trips) : (count + (size - 1)) / size;
  Values results = builder.repeat(builder.scalar(DType::Int32, 0), stop, state, trips,
                                  [&](Value trip, const Values& now) { return body(trip * size, now); });
  results.pop_back();
  return results;
}

/// Ids of any width, as rows of the cell, and -1 for those that it does not have.
Value rows_in(const ScannedCell& cell, Value ids) {
  const Value from_first = ids - cell.first_id;
  const Value row = from_first / cell.step;
  const Value is_own = equal(row * cell.step, from_first);
  return select(is_own & (from_first >= 0), row, -1);
}

/// With -inf where each query's `rows` of the cell lie in the block.
Value without_rows(Value scores, Value rows, const RowBlock& block) {
  const int64_t size = scores.size(1);
  const Value column = rows - block.start;
  const Value is_after = column >= 0;
  const Value is_inside = is_after & (column < size);
  const Value places = flatten(select(is_inside, scores.builder->iota(rows.shape(), 0) * size + column, kNoRow));
  const Value never = scores.builder->full({DType::Float32, places.shape()}, -INFINITY);
  return reshape(scatter(flatten(scores), places, never, {Reduction::Replace}), scores.shape());
}

/// The k best of each row, best first. No score is NaN.
Values sorted_best(Value scores, Value ids, int64_t k) {
  const Value negated = -scores;
  // Some sorts tell -0 from 0.
  const Values sorted = sort_rows(select(equal(scores, 0), 0, negated), ids);
  return {-slice(sorted[0], 1, 0, k), slice(sorted[1], 1, 0, k)};
}

/// Scores and their columns, among which are the k best of each row. Those lie in the k runs of columns whose maxima
/// are highest, so only the maxima need a sort.
Values contenders(Value scores, int64_t k) {
  Builder& builder = *scores.builder;
  const int64_t queries = scores.size(0);
  const auto run = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::sqrt(scores.size(1) / k))));
  if (run < 2) return {scores, builder.iota(scores.shape(), 1)};
  const int64_t runs = ceil_div(scores.size(1), run);
  const Value by_run = reshape(pad(scores, 1, runs * run, -INFINITY), {queries, runs, run});
  const Value maxima = reduce(by_run, Reduction::Max, {2});
  const Value chosen = sorted_best(maxima, builder.iota(maxima.shape(), 1), k)[1];
  const Value places = flatten(builder.iota(chosen.shape(), 0) * runs + chosen);
  const Value taken = gather(reshape(by_run, {-1, run}), places);
  const Value starts = as_column(chosen * run);
  return {reshape(taken, {queries, -1}), reshape(starts + builder.iota({1, run}, 1), {queries, -1})};
}

}  // namespace

int64_t rows_of_a_block(const Dialect& dialect, int64_t most_rows, int64_t k) {
  return std::min(most_rows, std::max((dialect.for_cpu ? kCpuBlock : kAcceleratorBlock).rows, 4 * k));
}

Values ScannedCell::for_each_block(int64_t size, const Values& state,
                                   const std::function<Values(RowBlock, const Values&)>& body) const {
  return repeat_in_runs(stop - first, most_rows, size, state, [&](Value offset, const Values& now) {
    const Value start = first + offset;
    const Value valid = clamp(stop - start, 0, size), each = first.builder->iota({size}, 0);
    const Value numbers = each + (first_number + start);
    return body({start, valid, select(each < valid, numbers, kNoRow)}, now);
  });
}

Scan::Scan(const Node& node, const Values& operands, Value real, std::vector<ScannedCell> cells, Sizes mesh_axes,
           Precision precision)
    : builder_(*real.builder),
      cells_(std::move(cells)),
      mesh_axes_(std::move(mesh_axes)),
      precision_(node.op == Op::CountRows ? Precision::Float32 : precision),
      own_queries_(reshape(operands[ScanQueries], {real.size(0), -1})),
      own_counts_(as_column(real)) {
  std::optional<Value> ids;
  if (operands.size() > ScanIds)
    ids = convert(clamp(reshape(operands[ScanIds], {real.size(0), -1}), -1, kInt32Max), DType::Int32);
  if (node.op == Op::LogSumRows) {
    own_counts_ = own_counts_ & (*ids >= element(operands[ScanLiveRows], 0));
    own_counts_ = own_counts_ & (*ids < element(operands[ScanLiveRows], 1));
  }
  const Value ones = all_gather(flatten(convert(own_counts_, DType::Int32)), 0, mesh_axes_);
  const int64_t all = ones.size(0), most = (builder_.for_cpu() ? kCpuBlock : kAcceleratorBlock).queries;
  at_once_ = ceil_div(all, ceil_div(all, most));
  counts_ = ones > 0;
  places_ = cumulative_sum(ones) - 1;
  count_ = element(places_, all - 1) + 1;
  const Values listed = {builder_.full({DType::Int32, {round_up(all, at_once_)}}, 0), select(counts_, places_, kNoRow),
                         builder_.iota({all}, 0)};
  order_ = scatter(listed[0], listed[1], listed[2], {.reduction = Reduction::Replace, .unique = true});
  queries_ = served(own_queries_);

  if (node.op == Op::LogSumRows) {
    result_ = log_sums();
  } else if (node.op == Op::CountRows) {
    result_ = count_rows(*ids, as_column(operands[ScanThresholds]));
  } else {
    result_ = top_rows(node.get<attributes::Scan>().rows, ids);
  }
}

Value Scan::served(Value own) const {
  const Value rows = gather(all_gather(own, 0, mesh_axes_), order_);
  return select(builder_.iota({order_.size(0), 1}, 0) < count_, rows, 0);
}

Value Scan::in_place(Value rows, double fill) const {
  const Value each = gather(rows, places_);
  return select(as_column(counts_), each, fill);
}

Value Scan::valid_rows(const RowBlock& block) const {
  return select(builder_.iota({block.rows.size(0), 1}, 0) < block.valid, block.rows, 0);
}

Values Scan::for_each_query(const RowBlock& block, const Values& state, bool by_query, const Visit& visit) const {
  return repeat_in_runs(count_, queries_.size(0), at_once_, state, [&](Value start, const Values& now) {
    const Cut cut = [&](Value x) { return dynamic_slice(x, 0, start, at_once_); };
    const Value products = dot(cut(queries_), block.rows, {{}, {}, {1}, {1}, precision_});
    const Value scores = select(builder_.iota({1, block.rows.size(0)}, 1) < block.valid, products, -INFINITY);
    Values next = visit(scores, cut, by_query ? collect(now, std::cref(cut)) : now);
    for (size_t i = 0; i < next.size() && by_query; ++i) next[i] = dynamic_update(now[i], start, next[i]);
    return next;
  });
}

Values Scan::work_on(const RowBlock& block, const Values& state, bool by_query, const Visit& visit,
                     std::string_view kernel, const Values& more, int64_t step) const {
  const auto portable = [&] { return for_each_query(block, state, by_query, visit); };
  const auto with_kernel = [&] {
    Values operands = state;
    operands.insert(operands.end(), {block.rows, block.valid, queries_, count_});
    operands.insert(operands.end(), more.begin(), more.end());
    return builder_.emit(Opcode::Kernel, operands, collect(state, &Value::type),
                         details::Kernel{kernel, state.size(), {{"step", step}}});
  };
  return precision_ == Precision::Bfloat16 ? portable() : builder_.with_shortcut(portable, with_kernel);
}

Value Scan::top_rows(int64_t k, std::optional<Value> left_out) const {
  if (left_out) left_out = served(*left_out);
  const Sizes shape = {queries_.size(0), k};
  Values best = {builder_.full({DType::Float32, shape}, -INFINITY), builder_.full({DType::Int32, shape}, -1)};
  for (const ScannedCell& cell : cells_) {
    const std::optional<Value> skipped = left_out ? std::optional(rows_in(cell, *left_out)) : std::nullopt;
    const auto on_block = [&](RowBlock block, const Values& so_far) {
      block.rows = cell.read(block.numbers);
      const Value first_id = cell.first_id + block.start * cell.step;
      const auto visit = [&](Value scores, const Cut& cut, const Values& own) {
        scores = select(scores > -INFINITY, scores, -INFINITY);
        const Values found = contenders(skipped ? without_rows(scores, cut(*skipped), block) : scores, k);
        const Value ids = first_id + found[1] * cell.step;
        const Value all_ids = concatenate({own[1], select(found[0] > -INFINITY, ids, -1)}, 1);
        return sorted_best(concatenate({own[0], found[0]}, 1), all_ids, k);
      };
      return work_on(block, so_far, true, visit, kernel_names::kKeepBest,
                     {given_or_absent(builder_, skipped), block.start, first_id}, cell.step);
    };
    best = cell.for_each_block(rows_of_a_block(builder_.dialect(), cell.most_rows, k), best, on_block);
  }
  best = {all_to_all(in_place(best[0], 0), 0, 1, mesh_axes_), all_to_all(in_place(best[1], 0), 0, 1, mesh_axes_)};
  if (best[0].size(1) > k) {
    const Sizes own = {best[0].size(0), k};
    const auto with_kernel = [&] {
      return builder_.emit(Opcode::Kernel, best, {{DType::Float32, own}, {DType::Int32, own}},
                           details::Kernel{kernel_names::kMergeBest});
    };
    best = builder_.with_shortcut([&] { return sorted_best(best[0], best[1], k); }, with_kernel);
  }
  return concatenate({best[0], convert(best[1] / kIdBase, DType::Float32), convert(best[1] % kIdBase, DType::Float32)},
                     1);
}

Value Scan::count_rows(Value left_out, Value thresholds) const {
  // A row that is left out scores -inf, which must be below any threshold.
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  left_out = served(left_out);
  thresholds = served(select(thresholds > kLowest, thresholds, kLowest));
  Values counts = {builder_.full({DType::Int32, {queries_.size(0), 1}}, 0)};
  for (const ScannedCell& cell : cells_) {
    const Value skipped = rows_in(cell, left_out);
    const auto on_block = [&](RowBlock block, const Values& so_far) {
      block.rows = cell.read(block.numbers);
      const auto visit = [&](Value scores, const Cut& cut, const Values& own) {
        scores = without_rows(scores, cut(skipped), block);
        const Value below = as_column(count(scores < cut(thresholds), {1}));
        return Values{own[0] + (scores.size(1) - below)};
      };
      return work_on(block, so_far, true, visit, kernel_names::kCountAbove, {skipped, block.start, thresholds});
    };
    counts = cell.for_each_block(rows_of_a_block(builder_.dialect(), cell.most_rows), counts, on_block);
  }
  return reduce_scatter(in_place(counts[0], 0), 0, mesh_axes_);
}

Value Scan::log_sums() {
  // For each query: the highest score so far, and relative to it the sum of the exponentials, and of the rows times
  // them.
  const Sizes column = {queries_.size(0), 1};
  Values sums = {builder_.full({DType::Float32, column}, -INFINITY), builder_.zeros(column),
                 builder_.zeros(queries_.shape())};
  const auto finite = [](Value top) { return select(top > -INFINITY, top, 0); };
  for (const ScannedCell& cell : cells_) {
    const auto on_block = [&](RowBlock block, const Values& so_far) {
      block.rows = cell.read(block.numbers);
      const auto visit = [&](Value scores, const Cut& /*cut*/, const Values& own) -> Values {
        const Value top = maximum(own[0], as_column(reduce(scores, Reduction::Max, {1}))), base = finite(top);
        const Value kept = exponential(own[0] - base), terms = exponential(scores - base);
        const Value total = as_column(sum(terms, {1})),
                    rows = dot(terms, valid_rows(block), {{}, {}, {1}, {0}, precision_});
        return {top, own[1] * kept + total, own[2] * kept + rows};
      };
      return work_on(block, so_far, true, visit, kernel_names::kSumExponentials, {});
    };
    sums = cell.for_each_block(rows_of_a_block(builder_.dialect(), cell.most_rows), sums, on_block);
  }
  const Value base = finite(all_reduce(sums[0], Reduction::Max, mesh_axes_));
  const Value kept = exponential(sums[0] - base);
  const Value total = all_reduce(sums[1] * kept, Reduction::Sum, mesh_axes_);
  log_sums_ = base + elementwise(Opcode::Log, {total});
  // Each owner gives its share of the mean, and of the logarithm, so that one sum brings both home.
  const Value share = kept / total;
  const Value of_logarithm = log_sums_ / builder_.mesh().size(mesh_axes_);
  return reduce_scatter(in_place(concatenate({of_logarithm, sums[2] * share}, 1), 0), 0, mesh_axes_);
}

Value Scan::take_cotangent(Value cotangent) {
  cotangent = as_column(cotangent);
  gains_ = served(cotangent);
  return sum(select(own_counts_, abs(own_queries_ * cotangent), 0), {0, 1});
}

Value Scan::add_gradient(Value total, const RowBlock& block) const {
  const auto visit = [&](Value scores, const Cut& cut, const Values& so_far) {
    const Value gains = cut(gains_), shares = exponential(scores - cut(log_sums_));
    const Value terms = shares * gains;
    const Value counted = select(not_equal(gains, 0), terms, 0);
    return Values{so_far[0] + dot(counted, cut(queries_), {{}, {}, {0}, {0}, precision_})};
  };
  return work_on(block, {total}, false, visit, kernel_names::kSoftmaxGradient, {log_sums_, gains_})[0];
}

}  // namespace shardwright
