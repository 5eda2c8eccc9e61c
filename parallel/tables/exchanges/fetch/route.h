// Moving rows between the devices that need them and the devices that own them.
//
// Shapes are static, so ids travel in chunks of a fixed size, in a loop whose count is found at run time. No id is
// dropped, however they are spread, and there is no capacity to tune. Where a chip has no such loops, the
// rounds are fixed, and have room for the worst that any ids can ask.
#pragma once

#include <functional>
#include <optional>

#include "parallel/tables/stack.h"

namespace shardwright {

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

/// At most `most_rows` of the entries' rows are distinct, and no owner has more than `owned_rows`.
Route make_route(const Addresses& addresses, int64_t owners, int64_t most_rows, int64_t owned_rows);

/// [the route's room, width]. Only the unique indices that are in use may be read.
Value zeros_by_unique(const Route& route, int64_t width);

struct Fetched {
  Value rows;    ///< By unique index. That of entries that do not count has zeros.
  Value rounds;  ///< Whatever uses it comes after all the reads.
};

/// `read` runs on the owner, and turns [m] row numbers into [m, width], floats or bfloat16. With one owner, each device
/// is its own.
Fetched fetch_rows(const Route& route, const GroupTraffic& traffic, int64_t width,
                   const std::function<Value(Value)>& read);

/// Sends each unique index's `payload` to its row's owner, which is every device where there is one owner.
///
/// `payload` turns [m] uniques into arrays of [m, ...]. `apply` runs on the owner, with the state, [m] rows and the
/// payloads. All that any device has for a row arrives in one call, so that the row can be updated once.
/// `after` is as for `ExchangeLowering::update`. With `touched`, the indices for which it does not hold arrive as
/// `kNoRow`.
Delivered deliver(const Route& route, std::optional<Value> touched, const GroupTraffic& traffic, Value after,
                  const Values& state, const std::function<Values(Value)>& payload,
                  const std::function<Values(const Values&, Value, const Values&)>& apply);

}  // namespace shardwright
