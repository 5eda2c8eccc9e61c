#include "parallel/blocks/runs.h"

#include <bit>
#include <map>

#include "parallel/blocks/sorting.h"

namespace shardwright {
namespace {

/// Each entry reads all of its block, so the first level, which has most entries, has the smallest blocks.
constexpr int64_t kFirstBlock = 8;
constexpr int64_t kLaterBlocks = 32;

/// Over the last axis but one of `terms`, where `counts` holds.
Value reduce_terms(Value terms, Value counts, Reduction reduction) {
  const Value none = identity_of(*terms.builder, reduction, terms.dtype());
  const Value mask = broadcast(counts, terms.shape(), first_integers(counts.rank()));
  return reduce(select(mask, terms, none), reduction, {terms.rank() - 2});
}

/// Scans each block by itself, then the blocks' last entries, and hands each of those on to the next block.
Value scan_in_blocks(Value keys, Value values, Reduction reduction, int64_t block) {
  Builder& builder = *keys.builder;
  const int64_t n = keys.size(0), width = values.size(1), size = std::min(block, n), blocks = ceil_div(n, size);
  const Value own_keys = reshape(pad(keys, 0, blocks * size, 0), {blocks, size});
  const Value own = reshape(pad(values, 0, blocks * size, 0), {blocks, size, width});
  const Values as_pairs = {reshape(own_keys, {blocks, size, 1}), reshape(own_keys, {blocks, 1, size}),
                           builder.iota({1, size, 1}, 1), builder.iota({1, 1, size}, 2)};
  const Value is_earlier = as_pairs[3] <= as_pairs[2];
  const Value counts = equal(as_pairs[0], as_pairs[1]) & is_earlier;
  Value scanned = reduce_terms(broadcast(own, {blocks, size, size, width}, {0, 2, 3}), counts, reduction);
  if (blocks > 1) {
    const Value last_keys = flatten(slice(slice(own_keys, 0, 0, blocks - 1), 1, size - 1, size));
    const Value last = reshape(slice(slice(scanned, 0, 0, blocks - 1), 1, size - 1, size), {blocks - 1, width});
    const Value totals = scan_in_blocks(last_keys, last, reduction, kLaterBlocks);
    const Value none = identity_of(builder, reduction, values.dtype());
    const Value carried = reshape(concatenate({broadcast(none, {1, width}, {}), totals}, 0), {blocks, 1, width});
    const Value carried_keys = reshape(concatenate({slice(last_keys, 0, 0, 1), last_keys}, 0), {blocks, 1, 1});
    const Value earlier = select(equal(as_pairs[0], carried_keys), carried, none);
    const Opcode extreme = reduction == Reduction::Max ? Opcode::Maximum : Opcode::Minimum;
    scanned = elementwise(reduction == Reduction::Sum ? Opcode::Add : extreme, {earlier, scanned});
  }
  return slice(reshape(scanned, {-1, width}), 0, 0, n);
}

/// Each pass takes in the entries at a few multiples of a distance, which then grows.
Value scan_by_distance(Value keys, Value values, Reduction reduction, int64_t longest) {
  const int64_t n = keys.size(0);
  const Value run_start = scan_in_blocks(keys, keys.builder->iota({n, 1}, 0), Reduction::Min, kFirstBlock);
  for (int64_t distance = 1; distance < longest; distance *= kFirstBlock) {
    const int64_t terms = std::min(kFirstBlock, ceil_div(longest, distance));
    const Value back = keys.builder->iota({1, terms}, 1) * distance;
    const Value places = keys.builder->iota({n, 1}, 0) - back;
    // Unless it has to wait for the values, XLA makes this for all passes at once.
    const Value counts = places >= run_start + convert(false_after(values), DType::Int32);
    values = reduce_terms(gather(values, places), counts, reduction);
  }
  return values;
}

}  // namespace

Value scan_runs(Value keys, Value values, Reduction reduction, std::optional<int64_t> longest) {
  const Value rows = reshape(values, {keys.size(0), -1});
  return reshape(longest ? scan_by_distance(keys, rows, reduction, std::min(*longest, keys.size(0)))
                         : scan_in_blocks(keys, rows, reduction, kFirstBlock),
                 values.shape());
}

int64_t gathers_of_scan(int64_t longest) {
  int64_t terms = 0;
  for (int64_t left = longest; left > 1; left = ceil_div(left, kFirstBlock)) terms += std::min(kFirstBlock, left);
  return terms;
}

Value ends_of_runs(Value keys, std::optional<Value> following) {
  const int64_t n = keys.size(0);
  const Value longer = following ? concatenate({keys, flatten(*following)}, 0) : pad(keys, 0, n + 1, kNoRow);
  return select(equal(keys, slice(longer, 0, 1, n + 1)), kNoRow, keys);
}

Value sum_listed_rows(Value rows, const std::vector<Sizes>& sources) {
  // Lists of nearly one length are padded to the longest, and summed together.
  std::map<int64_t, Sizes> by_length;
  for (int64_t i = 0; i < std::ssize(sources); ++i) by_length[std::bit_width(sources[i].size() - 1)].push_back(i);
  Values sums;
  Sizes order;
  for (const auto& [bits, members] : by_length) {
    const auto length = std::ranges::max(collect(members, [&](int64_t i) { return std::ssize(sources[i]); }));
    Sizes padded;
    for (const int64_t i : members) {
      padded.insert(padded.end(), sources[i].begin(), sources[i].end());
      padded.resize(padded.size() + length - sources[i].size(), kNoRow);
      order.push_back(i);
    }
    const Value places = reshape(rows.builder->integers(padded), {-1, length});
    const Value counts = places < kNoRow;
    sums.push_back(reduce_terms(gather(rows, places), counts, Reduction::Sum));
  }
  const Value all = concatenate(sums, 0);
  return gather(all, rows.builder->integers(inverse_permutation(order)));
}

}  // namespace shardwright
