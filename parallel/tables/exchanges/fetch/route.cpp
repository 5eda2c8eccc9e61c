#include "parallel/tables/exchanges/fetch/route.h"

#include "parallel/blocks/bfloat16.h"
#include "parallel/blocks/kernel_calls.h"
#include "support/fail.h"

namespace shardwright {
namespace {

/// [owners, size]: the uniques from each owner's `first` on, and its spare unique index past its last.
Value window(const Route& route, Value first, int64_t size) {
  const Value offsets = first.builder->iota({1, size}, 1);
  const Value uniques = as_column(first) + offsets;
  return minimum(uniques, as_column(route.stops));
}

/// Where an address fits 31 bits, one key does for two. A GPU then sorts by radix, and not by comparisons.
SortedEntries sort_joined_addresses(const Addresses& addresses, int64_t owned_rows) {
  const Value counts = addresses.row < kNoRow;
  const Value owner = select(counts, addresses.owner, 0);
  SortedEntries sorted = sort_keys({select(counts, owner * owned_rows + addresses.row, kNoRow)}, false);
  const Value key = sorted.keys[0];
  const Value present = key < kNoRow;
  sorted.keys = {select(present, key / owned_rows, kNoRow), select(present, key % owned_rows, kNoRow)};
  return sorted;
}

SortedEntries sort_addresses(const Addresses& addresses, int64_t owners, int64_t owned_rows) {
  const auto& [owner, row] = addresses;
  if (owners == 1) return sort_keys({row}, false);
  if (!row.builder->for_cpu() && !row.builder->refuses().sort_comparators && owners * owned_rows < kNoRow)
    return sort_joined_addresses(addresses, owned_rows);
  // The row takes 31 bits of 63, and the position and the owner must share the rest.
  if (!row.builder->for_cpu() || (owners + 1) * row.size(0) > kInt32Max) return sort_keys({owner, row}, false);
  const Value upper = convert(minimum(owner, owners), DType::Int64) * (kInt32Max + 1);
  return in_order({owner, row}, sorting_order(upper + convert(row, DType::Int64)));
}

/// `compact`, for values that differ where their positions are equal.
Value one_of_each(Value values, Value positions, int64_t capacity) {
  Builder& builder = *values.builder;
  if (!builder.refuses().integer_scatters) return compact(values, positions, capacity);
  const Value next = slice(pad(positions, 0, positions.size(0) + 1, kNoRow), 0, 1, positions.size(0) + 1);
  const Value last_only = select(equal(positions, next), kNoRow, positions);
  return scatter(builder.full({DType::Int32, {capacity}}, kNoRow), last_only, values, {Reduction::Replace});
}

/// That of the entries that do not count.
Value last_unique(const Route& route) { return element(route.stops, route.stops.size(0) - 1) + 1; }

Value lookup_rounds(const Route& route, const Rounds& expected) {
  Builder& builder = *route.rows.builder;
  if (builder.refuses().run_time_loops) return builder.scalar(DType::Int32, static_cast<double>(expected.count));
  const Value own = (reduce(route.stops - route.starts, Reduction::Max, {0}) + (expected.chunk - 1)) / expected.chunk;
  return route.starts.size(0) == 1 ? own : all_reduce(own, Reduction::Max, builder.mesh().all_axes());
}

/// A route's `rows`, `source` and `inverse`, and the first unique index of each owner and of what does not count.
Values portable_route(const Addresses& addresses, int64_t owners, int64_t capacity, int64_t owned_rows) {
  Builder& builder = *addresses.row.builder;
  const SortedEntries sorted = sort_addresses(addresses, owners, owned_rows);
  const Value rows = sorted.keys.back();
  const Value owner = owners == 1 ? convert(equal(rows, kNoRow), DType::Int32) : minimum(sorted.keys[0], owners);
  const Value uniques = sorted.rank + owner;
  const Value each_owner = builder.iota({owners + 1, 1}, 0);
  const Value earlier = as_row(owner) < each_owner;
  const Value rows_before = reduce(select(earlier, as_row(sorted.rank + 1), 0), Reduction::Max, {1});
  const Value starts = rows_before + flatten(each_owner);
  const Value inverse = scatter(builder.full(uniques.type(), 0), sorted.order, uniques,
                                {.reduction = Reduction::Replace, .unique = true});
  return {compact(rows, uniques, capacity), one_of_each(sorted.order, uniques, capacity), inverse, starts};
}

Values call_route(const Addresses& addresses, int64_t owners, int64_t capacity) {
  Builder& builder = *addresses.row.builder;
  const Value owner = given_or_absent(builder, owners > 1 ? std::optional(addresses.owner) : std::nullopt);
  const ArrayType by_unique{DType::Int32, {capacity}};
  Values results = builder.emit(
      Opcode::Kernel, {owner, addresses.row},
      {by_unique, by_unique, addresses.row.type(), {DType::Int32, {owners + 1}}, room_to_sort(addresses.row.size(0))},
      details::Kernel{kernel_names::kRoute});
  results.pop_back();
  return results;
}

}  // namespace

Route make_route(const Addresses& addresses, int64_t owners, int64_t most_rows, int64_t owned_rows) {
  const int64_t capacity = most_rows + owners + 1;
  const Values made =
      addresses.row.builder->with_shortcut([&] { return portable_route(addresses, owners, capacity, owned_rows); },
                                           [&] { return call_route(addresses, owners, capacity); });
  return {made[0], made[1], made[2], slice(made[3], 0, 0, owners), slice(made[3], 0, 1, owners + 1) - 1};
}

Value zeros_by_unique(const Route& route, int64_t width) {
  Builder& builder = *route.rows.builder;
  const Sizes shape = {route.rows.size(0), width};
  // XLA would share a fill of plain zeros with the lookup, and copy it.
  return builder.with_shortcut([&] { return Values{builder.full({DType::Float32, shape}, -0.0)}; },
                               [&] {
                                 const Value last = last_unique(route);
                                 return Values{call_clear_rows(shape, builder.scalar(DType::Int32, 0), last)};
                               })[0];
}

Fetched fetch_rows(const Route& route, const GroupTraffic& traffic, int64_t width,
                   const std::function<Value(Value)>& read) {
  Builder& builder = *route.rows.builder;
  const bool local = route.starts.size(0) == 1;
  const Value rounds = lookup_rounds(route, traffic.rounds);
  const Sizes shape = {route.rows.size(0), width};
  // The rounds fill all other rows that are read.
  const Values empty = builder.with_shortcut([&] { return Values{builder.zeros(shape)}; },
                                             [&] {
                                               const Value last = last_unique(route);
                                               return Values{call_clear_rows(shape, last, last)};
                                             });
  const auto one_round = [&](Value round, const Values& fetched) {
    const Value uniques = flatten(window(route, route.starts + round * traffic.rounds.chunk, traffic.rounds.chunk));
    const Value wanted = gather(route.rows, uniques);
    return Values{scatter_sorted(fetched[0], uniques,
                                 as_floats(local ? read(wanted) : swap_parts(read(swap_parts(wanted)))),
                                 Reduction::Replace)};
  };
  const Values results = builder.repeat(builder.scalar(DType::Int32, 0), rounds, empty,
                                        static_cast<double>(traffic.rounds.count), one_round);
  return {results[0], rounds_done(results)};
}

Delivered deliver(const Route& route, std::optional<Value> touched, const GroupTraffic& traffic, Value after,
                  const Values& state, const std::function<Values(Value)>& payload,
                  const std::function<Values(const Values&, Value, const Values&)>& apply) {
  Builder& builder = *route.rows.builder;
  const Sizes everyone = builder.mesh().all_axes();
  const int64_t chunk = traffic.rounds.chunk;
  const auto send = [&](Value x) { return route.starts.size(0) == 1 ? all_gather(x, 0, everyone) : swap_parts(x); };

  enum Carried { More, Rounds, Cursor, FirstState };
  const bool fixed = builder.refuses().run_time_loops;
  ensure(!fixed || traffic.rounds.count == 1, "fixed rounds must bring all rows at once");
  Values carried = {after >= 0, builder.scalar(DType::Int32, 0),
                    fixed ? route.starts + minimum(after, 0) : route.starts};
  carried.insert(carried.end(), state.begin(), state.end());
  const auto one_round = [&](const Values& now) {
    // All senders stop at the same row of an owner: the least of their first rows that do not fit.
    const Value ahead = window(route, now[Cursor], chunk + 1);
    const Value rows_ahead = gather(route.rows, ahead);
    const Value own_limit = flatten(slice(rows_ahead, 1, chunk, chunk + 1));
    const Value limit = fixed ? own_limit : all_reduce(own_limit, Reduction::Min, everyone);
    const Value rows = slice(rows_ahead, 1, 0, chunk);
    const Value sent = rows < as_column(limit);

    const Value uniques = slice(ahead, 1, 0, chunk);
    Values received = payload(flatten(uniques));
    for (Value& part : received) part = send(part);
    const Value received_rows = send(flatten(select(touched ? sent & gather(*touched, uniques) : sent, rows, kNoRow)));
    Values next = {reduce(limit, Reduction::Min, {0}) < kNoRow, now[Rounds] + 1, now[Cursor] + count(sent, {1})};
    for (const Value& buffer : apply(Values(now.begin() + FirstState, now.end()), received_rows, received))
      next.push_back(buffer);
    return next;
  };
  const auto goes_on = [&](const Values& now) { return fixed ? now[Rounds] < 1 : now[More]; };
  carried = builder.loop(carried, static_cast<double>(traffic.rounds.count), goes_on, one_round);
  return {Values(carried.begin() + FirstState, carried.end()), carried[Rounds]};
}

}  // namespace shardwright
