#include "parallel/tables/exchanges/pool/owner_pooling.h"

#include <algorithm>

#include "parallel/blocks/bfloat16.h"
#include "parallel/blocks/kernel_calls.h"
#include "parallel/blocks/runs.h"

namespace shardwright {
namespace {

std::vector<NodeId> lookups_of(const std::vector<LookupStack*>& stacks) {
  std::vector<NodeId> lookups;
  for (const LookupStack* stack : stacks)
    lookups.insert(lookups.end(), stack->lookups().begin(), stack->lookups().end());
  return lookups;
}

/// Sorts the others along with `rows`, skipping those that are absent.
void sort_by_row(Value& rows, std::vector<Value*> others, const std::vector<std::optional<Value>*>& optional,
                 bool stable) {
  for (std::optional<Value>* other : optional) {
    if (*other) others.push_back(&**other);
  }
  others.insert(others.begin(), &rows);
  const Values sorted = sort_by_first(collect(others, [](const Value* other) { return *other; }), stable);
  for (size_t i = 0; i < sorted.size(); ++i) *others[i] = sorted[i];
}

int64_t chunk_size(Value rows, const Rounds& expected) { return std::min(expected.chunk, rows.size(0)); }
Value chunks_for(Value entries, int64_t size) { return (entries + (size - 1)) / size; }

/// Cuts arrays that go with the sorted `rows` into the chunks of a loop.
class Chunks {
 public:
  Chunks(Value rows, const Rounds& expected) : size_(chunk_size(rows, expected)) {
    const auto most = static_cast<double>(std::min(expected.count, ceil_div(rows.size(0), size_)));
    count_ = rows.builder->refuses().run_time_loops ? rows.builder->scalar(DType::Int32, most)
                                                    : chunks_for(shardwright::count(rows < kNoRow, {0}), size_);
  }

  int64_t size() const { return size_; }
  const Value& count() const { return count_; }
  /// Whole chunks, and `more` besides.
  Value padded(Value x, int64_t more = 0) const { return pad(x, 0, round_up(x.size(0), size_) + more, kNoRow); }
  Value at(Value padded, Value round) const { return dynamic_slice(padded, 0, round * size_, size_); }

 private:
  int64_t size_;
  Value count_;
};

OwnedEntries merge(const std::vector<OwnedEntries>& fusions, bool stable) {
  if (fusions.size() == 1 && !fusions[0].has_gaps) return fusions[0];
  OwnedEntries all{join_gradients({fusions.begin(), fusions.end()})};
  sort_by_row(all.rows, {&all.index}, {&all.gains, &all.settings}, stable);
  return all;
}

/// From the results at all positions, each piece's.
Value sum_row_parts(Value arrived, const PoolLayout& layout) {
  Builder& builder = *arrived.builder;
  Sizes piece_at;
  std::vector<Sizes> positions(layout.result_pieces);
  for (const PoolLayout::Result& position : layout.result) {
    if (position.piece != PoolLayout::kEmpty) positions[position.piece].push_back(std::ssize(piece_at));
    piece_at.push_back(position.piece == PoolLayout::kEmpty ? kNoRow : position.piece);
  }
  if (!layout.splits_rows)
    return gather(arrived, builder.integers(collect(positions, [](const Sizes& own) { return own[0]; })));
  if (builder.dialect().for_gpu) return sum_listed_rows(arrived, positions);
  const Value indices = builder.integers(piece_at);
  return scatter_add(builder.zeros({layout.result_pieces, arrived.size(1)}), indices, arrived);
}

struct Chunk {
  Value rows;
  Value gradients;
  std::optional<Value> settings;
};

/// Gives each row that ends before `next_row` once, with the sum of its gradients, and then the last row's sum so far.
/// `carried` comes first, so a row's sum does not depend on where the chunks end.
std::pair<Chunk, Value> sum_to_the_front(const Chunk& chunk, Value carried, Value next_row) {
  const int64_t size = chunk.rows.size(0);
  const Value rank = rank_of_sorted({chunk.rows});
  const Value sums = scatter_sorted(pad(carried, 0, size, 0), rank, chunk.gradients, Reduction::Sum);
  Chunk summed{compact(select(equal(chunk.rows, next_row), kNoRow, chunk.rows), rank, size), sums};
  if (chunk.settings) summed.settings = compact(*chunk.settings, rank, size);
  return {summed, dynamic_slice(sums, 0, element(rank, size - 1), 1)};
}

/// The same without a scatter: each row stays at the place of its last entry. With `anywhere_alike`, a sum does not
/// depend on where in the chunk its row lies.
std::pair<Chunk, Value> sum_in_place(const Chunk& chunk, Value carried, Value next_row, bool anywhere_alike) {
  const int64_t size = chunk.rows.size(0);
  const Value is_first = equal(carried.builder->iota({size, 1}, 0), 0);
  const Value sums = scan_runs(chunk.rows, chunk.gradients + select(is_first, carried, -0.0), Reduction::Sum,
                               anywhere_alike ? std::optional(size) : std::nullopt);
  return {{ends_of_runs(chunk.rows, next_row), sums, chunk.settings}, slice(sums, 0, size - 1, size)};
}

/// The state, and then the number of rounds.
Values update_in_chunks(const OwnedEntries& entries, const Rounds& expected, Value after, const Values& state,
                        const GroupUpdate& update) {
  Builder& builder = *after.builder;
  const Chunks chunks(entries.rows, expected);
  const int64_t size = chunks.size();
  // A zero that is known only after the lookups. A loop with a fixed count cannot start from it.
  const Value zero = minimum(after, 0);
  const bool fixed = builder.refuses().run_time_loops;
  const Value first = fixed ? builder.scalar(DType::Int32, 0) : zero;
  const Value all_rows = chunks.padded(fixed ? entries.rows + zero : entries.rows, 1);
  const Value index = chunks.padded(entries.index);
  const Value gains = entries.gains ? chunks.padded(*entries.gains) : Value();
  const Value all_settings = entries.settings ? chunks.padded(*entries.settings) : Value();

  const auto one_round = [&](Value round, const Values& now) {
    const Value rows = chunks.at(all_rows, round);
    Value gradients = gather(entries.gradients, chunks.at(index, round));
    if (entries.gains) gradients = gradients * as_column(chunks.at(gains, round));
    const Value next_row = element(dynamic_slice(all_rows, 0, (round + 1) * size, 1), 0);
    const Chunk chunk{rows, gradients, entries.settings ? std::optional(chunks.at(all_settings, round)) : std::nullopt};
    const auto [summed, last] = builder.dialect().for_gpu
                                    ? sum_in_place(chunk, now.back(), next_row, update.group().row_cells > 1)
                                    : sum_to_the_front(chunk, now.back(), next_row);
    Values next =
        update.update_distinct(Values(now.begin(), now.end() - 1), summed.rows, summed.gradients, summed.settings);
    next.push_back(select(equal(element(rows, size - 1), next_row), last, 0));
    return next;
  };
  Values carried = state;
  carried.push_back(builder.zeros({1, entries.gradients.size(1)}));
  carried = builder.repeat(first, chunks.count(), carried, static_cast<double>(expected.count), one_round);
  carried.erase(carried.end() - 2);
  return carried;
}

}  // namespace

OwnerPooling::OwnerPooling(const GroupContext& context, const FusedLookups& fusion, std::vector<LookupStack*> stacks,
                           const TableSettings* settings)
    : context_(context.step),
      group_(context.group),
      expected_(context.traffic.rounds),
      fusion_(fusion),
      stacks_(std::move(stacks)),
      layout_(lay_out_pool(context_, lookups_of(stacks_))) {
  const RowStore store = context.store();
  const auto read = [&](Value rows) { return group_.format->decode(store.read(context.weights, rows)); };
  send_entries(settings);
  // The kernel takes the entries as they came, so that the few samples in work keep their results in the cache.
  const auto with_kernel = [&, rows = rows_, targets = targets_, gains = gains_]() -> Values {
    const Value by_sample = reshape(rows, {-1, context_.local_batch()});
    const AddedRows added = call_add_rows(context.builder.zeros({result_rows(), group_.width}),
                                          {context.weights, store.first_line}, by_sample, targets, gains);
    return {added.total, chunks_for(added.count, chunk_size(rows, expected_))};
  };
  sort_entries();
  const auto portable = [&] { return pool(read); };
  const bool is_plain_sum = !fusion.keeps_rows() && !fusion.quantization;
  const Values pooled = is_plain_sum ? context.builder.with_shortcut(portable, with_kernel) : portable();
  results_ = pooled[0];
  rounds_ = pooled[1];
}

void OwnerPooling::send_entries(const TableSettings* settings) {
  Builder& builder = *stacks_[0]->addresses().row.builder;
  const int64_t samples = context_.local_batch();
  const Value pieces = builder.integers(layout_.entry_piece);
  // [positions of all owners, samples]
  const auto placed = [&](const std::function<Value(const LookupStack&)>& of_pieces) {
    Values parts;
    for (const LookupStack* stack : stacks_) parts.push_back(reshape(of_pieces(*stack), {samples, -1}));
    return gather(transpose(concatenate(parts, 1), {1, 0}), pieces);
  };
  const auto send = [](Value x) { return flatten(swap_parts(x)); };

  const Value owners = placed([](const LookupStack& stack) { return stack.addresses().owner; });
  const Value taken = equal(owners, as_column(builder.integers(layout_.entry_owner)));
  rows_ = send(select(taken, placed([](const LookupStack& stack) { return stack.addresses().row; }), kNoRow));
  const Value places = placed([](const LookupStack& stack) { return stack.piece_places(); });
  const Value position = reshape(send(places + as_column(builder.integers(layout_.first_result))),
                                 {context_.devices(), layout_.entries, samples});
  const Value sender = builder.iota(position.shape(), 0);
  const Value targets = (sender * layout_.results + position) * samples;
  const Value own_targets = flatten(targets + builder.iota(position.shape(), 2));
  targets_ = select(rows_ < kNoRow, own_targets, kNoRow);

  if (fusion_.weighted) gains_ = send(placed([](const LookupStack& stack) { return stack.piece_gains(); }));
  if (fusion_.clips) max_norm_ = send(placed([](const LookupStack& stack) { return stack.max_norms(); }));
  if (settings != nullptr) {
    settings_ = send(placed(
        [&](const LookupStack& stack) { return stack.per_piece([&](int64_t table) { return settings->of(table); }); }));
  }
}

void OwnerPooling::sort_entries() {
  std::vector<Value*> others = {&targets_};
  if (fusion_.learner) others.push_back(&(order_ = rows_.builder->iota(rows_.shape(), 0)));
  // The owners of a row's column parts must sum in one order, or their copies of its state would drift apart.
  sort_by_row(rows_, others, {&gains_, &max_norm_, &settings_}, /*stable=*/group_.row_cells > 1);
}

Value OwnerPooling::counts() const {
  const Value present = rows_ < kNoRow;
  return fusion_.learner ? present & not_equal(*gains_, 0) : present;
}

Values OwnerPooling::pool(const std::function<Value(Value)>& read) {
  Builder& builder = *rows_.builder;
  const Chunks chunks(rows_, expected_);
  const Value rows = chunks.padded(rows_);
  const auto for_each_chunk = [&](int64_t size, const std::function<Value(Value, Value, Value)>& add) {
    const Value first = builder.scalar(DType::Int32, 0);
    // The rounds are expected of the whole group, and these may be a small part of its entries.
    const auto trips = static_cast<double>(std::min(expected_.count, ceil_div(rows_.size(0), chunks.size())));
    const Values done = builder.repeat(
        first, chunks.count(), {builder.zeros({size, group_.width})}, trips, [&](Value round, const Values& now) {
          return Values{add(now[0], round, quantize(read(chunks.at(rows, round)), fusion_.quantization))};
        });
    return Values{done[0], rounds_done(done)};
  };
  if (!fusion_.keeps_rows()) {
    const Value targets = chunks.padded(targets_);
    const Value gains = gains_ ? chunks.padded(*gains_) : Value();
    return for_each_chunk(result_rows(), [&](Value results, Value round, Value values) {
      if (gains_) values = values * as_column(chunks.at(gains, round));
      return scatter_add(results, chunks.at(targets, round), values);
    });
  }
  const Values kept_rows = for_each_chunk(rows.size(0), [&](Value kept, Value round, Value values) {
    return dynamic_update(kept, round * chunks.size(), values);
  });
  const Value reads = as_column(rows_ < kNoRow);
  PoolingOperands operands{fusion_.takes_max,
                           {result_rows(), targets_},
                           select(reads, slice(kept_rows[0], 0, 0, rows_.size(0)), 0),
                           as_column(counts())};
  if (fusion_.learner) operands.idle = reads ^ operands.counts;
  if (gains_) operands.gains = as_column(*gains_);
  if (max_norm_) operands.max_norm = as_column(*max_norm_);
  return {pooled_.emplace(operands).result(), kept_rows[1]};
}

Values OwnerPooling::bring_results() const {
  const int64_t samples = context_.local_batch();
  // A position's results travel as one row, so that narrow ones are not padded to the lanes.
  const Value arrived =
      as_floats(swap_parts(context_.for_the_wire(reshape(results_, {std::ssize(layout_.result), -1}))));
  const Value pieces = sum_row_parts(arrived, layout_);
  Values results;
  int64_t start = 0;
  for (const LookupStack* stack : stacks_) {
    const int64_t stop = start + stack->results() * stack->column_parts();
    const Value own = transpose(reshape(slice(pieces, 0, start, stop), {-1, samples, group_.width}), {1, 0, 2});
    const Value rows = reshape(own, {-1, stack->column_parts() * group_.width});
    results.push_back(reshape(join_column_parts(rows, stack->column_parts(), stack->width()), {samples, -1}));
    start = stop;
  }
  return results;
}

void OwnerPooling::send_cotangents(const Values& cotangents) {
  const int64_t samples = context_.local_batch();
  Values pieces;
  for (size_t s = 0; s < stacks_.size(); ++s) {
    const int64_t parts = stacks_[s]->column_parts();
    Value own = split_column_parts(reshape(cotangents[s], {-1, stacks_[s]->width()}), parts);
    if (group_.row_cells > 1) own = with_whole_rows(own, parts);
    const Value by_piece = transpose(reshape(own, {samples, -1, own.size(1)}), {1, 0, 2});
    pieces.push_back(reshape(by_piece, {by_piece.size(0), -1}));
  }
  Sizes piece_at;
  for (const PoolLayout::Result& position : layout_.result) piece_at.push_back(std::max<int64_t>(position.piece, 0));
  const Value all = concatenate(pieces, 0);
  const Value placed = context_.for_the_wire(gather(all, all.builder->integers(piece_at)));
  cotangent_ = reshape(as_floats(swap_parts(placed)), {result_rows(), -1});
}

Value OwnerPooling::owned_results() const {
  const Value placed = reshape(results_, {context_.devices(), layout_.results, -1, group_.width});
  return reshape(transpose(placed, {0, 2, 1, 3}), {-1, layout_.results * group_.width});
}

Sizes OwnerPooling::owned_columns(const std::map<NodeId, int64_t>& starts) const {
  Sizes numbers;
  for (const PoolLayout::Result& result : layout_.result) {
    for (int64_t column = 0; column < group_.width; ++column)
      numbers.push_back(column < result.columns.size() ? starts.at(result.lookup) + result.columns.start + column
                                                       : kNoRow);
  }
  return numbers;
}

void OwnerPooling::keep_cotangent(Value cotangent) {
  const Value by_sample = reshape(cotangent, {context_.devices(), -1, layout_.results, group_.width});
  cotangent_ = reshape(transpose(by_sample, {0, 2, 1, 3}), {-1, group_.width});
}

Value OwnerPooling::gain_gradients() const {
  Builder& builder = *rows_.builder;
  const int64_t samples = context_.local_batch();
  const Value sorted = flatten(pooled_->gain_gradients(slice(*cotangent_, 1, 0, group_.width)));
  const Value placed =
      scatter(builder.zeros(sorted.shape()), order_, sorted, {.reduction = Reduction::Replace, .unique = true});
  const Value arrived = swap_parts(reshape(placed, {-1, samples}));
  Sizes entries = layout_.entry_piece;
  for (int64_t& piece : entries) piece /= stacks_[0]->column_parts();
  const Value none = builder.zeros({stacks_[0]->entries(), samples});
  return as_column(transpose(scatter_add(none, builder.integers(entries), arrived), {1, 0}));
}

Value OwnerPooling::gradient_magnitude() const {
  const Value each = gather(flatten(row_magnitudes(*cotangent_)), targets_);
  const Value scaled = gains_ ? each * abs(*gains_) : each;
  return sum(select(counts(), scaled, 0), {0});
}

OwnedEntries OwnerPooling::entries() const {
  const bool has_gaps = fusion_.learner.has_value();
  const Value rows = has_gaps ? select(counts(), rows_, kNoRow) : rows_;
  if (!fusion_.takes_max && !fusion_.clips) return {{rows, targets_, gains_, settings_, *cotangent_}, has_gaps};
  const Value each = rows.builder->iota(rows.shape(), 0);
  return {{rows, each, std::nullopt, settings_, pooled_->row_gradients(*cotangent_)}, has_gaps};
}

Delivered update_owned(const std::vector<OwnedEntries>& fusions, const Rounds& expected, Value after,
                       const Values& state, const GroupUpdate& update) {
  const OwnedEntries entries = merge(fusions, /*stable=*/update.group().row_cells > 1);
  const auto portable = [&] { return update_in_chunks(entries, expected, after, state, update); };
  const auto with_kernel = [&] {
    Values results = update.call_kernel(state, entries, after);
    results.back() = chunks_for(results.back(), chunk_size(entries.rows, expected));
    return results;
  };
  const Values results = update.has_kernel() ? after.builder->with_shortcut(portable, with_kernel) : portable();
  return {Values(results.begin(), results.end() - 1), results.back()};
}

}  // namespace shardwright
