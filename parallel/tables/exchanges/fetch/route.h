// Moving rows between the devices that need them and the devices that own them.
//
// Shapes are static, so ids travel in chunks of a fixed size, in a loop whose count is found at run time. No id is
// dropped, however they are spread, and there is no capacity to tune. Where a chip has no such loops, the
// rounds are fixed, and have room for the worst that any ids can ask.
#pragma once

#include <functional>
#include <optional>

#include "parallel/analysis/cost.h"
#include "parallel/ir/builder.h"

namespace shardwright {

/// n entries in the order of their keys.
struct SortedEntries {
  Values keys;
  Value order;  ///< Where each came from.
  Value rank;   ///< The number of distinct keys before it.
};

/// A stable one, from a single array of keys and positions together, which must fit 63 bits. XLA's CPU devices sort
/// one array several times as fast as two.
Value sorting_order(Value keys);
SortedEntries sort_keys(const Values& keys, bool stable);
Value rank_of_sorted(const Values& keys);

/// [capacity], with each of the int32 `values` at its position, and `kNoRow` elsewhere. `positions` must ascend.
Value compact(Value values, Value positions, int64_t capacity);

/// Where each of n entries has its row. The two stay apart, because together they can pass 32 bits.
struct Addresses {
  Value owner;  ///< `kNoRow` for an entry that does not count.
  Value row;    ///< Among the owner's rows of the group; likewise.
};

/// A device's distinct rows, sorted by (owner, row). A position among them is a unique index.
///
/// A spare index with `kNoRow` follows each owner's, and pads its chunks. So a round's indices ascend, and a TPU need
/// not sort them to scatter. Entries that do not count share the index after all these, which is never exchanged.
struct Route {
  Value rows;
  Value source;   ///< For each unique index, one entry that has its row.
  Value inverse;  ///< For each entry, its unique index.
  Value starts;   ///< [owners]: the first unique index of each owner,
  Value stops;    ///< and its spare one.
};

/// At most `most_rows` of the entries' rows are distinct.
Route make_route(const Addresses& addresses, int64_t owners, int64_t most_rows);

/// The count that ends the results of `Builder::repeat`, such that whatever uses it comes after the whole loop.
Value rounds_done(const Values& results);

struct Fetched {
  Value rows;    ///< By unique index. That of entries that do not count has zeros.
  Value rounds;  ///< Whatever uses it comes after all the reads.
};

/// `read` runs on the owner, and turns [m] row numbers into [m, width], floats or bfloat16. With one owner, each device
/// is its own.
Fetched fetch_rows(const Route& route, const GroupTraffic& traffic, int64_t width,
                   const std::function<Value(Value)>& read);

struct Delivered {
  Values state;
  Value rounds;
};

/// Sends each unique index's `payload` to its row's owner, which is every device where there is one owner.
///
/// `payload` turns [m] uniques into arrays of [m, ...]. `apply` runs on the owner, with the state, [m] rows and the
/// payloads. All that any device has for a row arrives in one call, so that the row can be updated once.
/// The loop starts only when the integer `after`, which is not negative, is known: that orders it after the lookups,
/// so XLA need not copy the state. With `touched`, the uniques for which it does not hold arrive as `kNoRow`.
Delivered deliver(const Route& route, std::optional<Value> touched, const GroupTraffic& traffic, Value after,
                  const Values& state, const std::function<Values(Value)>& payload,
                  const std::function<Values(const Values&, Value, const Values&)>& apply);

}  // namespace shardwright
