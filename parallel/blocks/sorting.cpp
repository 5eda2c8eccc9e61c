#include "parallel/blocks/sorting.h"

#include <bit>

#include "parallel/blocks/kernel_calls.h"

namespace shardwright {

Value sorting_order(Value keys) {
  const int64_t n = keys.size(0);
  const Value positions = convert(keys.builder->iota({n}, 0), DType::Int64);
  const int64_t room = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
  const Value sorted = sort({convert(keys, DType::Int64) * room + positions}, {1, false})[0];
  return convert(sorted & (room - 1), DType::Int32);
}

Values sort_by_first(const Values& arrays, bool stable) {
  Builder& builder = *arrays[0].builder;
  if (!builder.for_cpu()) return sort(arrays, {1, stable});
  const auto portable = [&] {
    const Value order = sorting_order(arrays[0]);
    return collect(arrays, [&](Value array) { return gather(array, order); });
  };
  return builder.with_shortcut(portable, [&] { return call_sort_entries(arrays); });
}

Values sort_rows(Value first, Value second) {
  Builder& builder = *first.builder;
  if (!builder.refuses().sorts) return sort({first, second}, {2, false});
  // What stands in for a sort takes only vectors.
  const Values sorted = sort({flatten(builder.iota(first.shape(), 0)), flatten(first), flatten(second)}, {3, false});
  return {reshape(sorted[1], first.shape()), reshape(sorted[2], first.shape())};
}

SortedEntries in_order(Values keys, Value order) {
  for (Value& key : keys) key = gather(key, order);
  return {keys, order, rank_of_sorted(keys)};
}

SortedEntries sort_keys(const Values& keys, bool stable) {
  Builder& builder = *keys[0].builder;
  if (builder.for_cpu() && keys.size() == 1 && keys[0].dtype() == DType::Int32) {
    const auto with_kernel = [&] { return Values{call_sort_entries({keys[0], builder.iota(keys[0].shape(), 0)})[1]}; };
    return in_order(keys, builder.with_shortcut([&] { return Values{sorting_order(keys[0])}; }, with_kernel)[0]);
  }
  Values operands = keys;
  operands.push_back(builder.iota({keys[0].size(0)}, 0));
  Values sorted = sort(operands, {std::ssize(keys), stable});
  const Value order = sorted.back();
  sorted.pop_back();
  return {sorted, order, rank_of_sorted(sorted)};
}

Value rank_of_sorted(const Values& keys) {
  const int64_t n = keys[0].size(0);
  Value starts_run = keys[0].builder->full({DType::Bool, {n}}, 0);
  for (const Value& key : keys) {
    const Value previous = slice(concatenate({slice(key, 0, 0, 1), key}, 0), 0, 0, n);
    starts_run = starts_run | not_equal(key, previous);
  }
  return cumulative_sum(convert(starts_run, DType::Int32));
}

Value compact(Value values, Value positions, int64_t capacity) {
  return scatter_sorted(values.builder->full({DType::Int32, {capacity}}, kNoRow), positions, values,
                        Reduction::Replace);
}

}  // namespace shardwright
