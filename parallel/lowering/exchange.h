// Moving rows between the devices that need them and the devices that own them.
//
// Shapes are static, so ids travel in chunks of a fixed size, in a loop whose count is found at run time. No id is
// dropped, however they are spread, and there is no capacity to tune.
#pragma once

#include <functional>

#include "parallel/builder.h"
#include "parallel/traffic.h"

namespace shardwright {

/// The distinct keys among n, in order.
struct Distinct {
  Values keys;   ///< [capacity] each, padded with `kNoRow`.
  Value source;  ///< [capacity]: the position of one original with that key.
  Value place;   ///< [n]: each original's position among the distinct.
};

/// There must be at most `capacity` distinct keys.
Distinct find_distinct(const Values& keys, int64_t capacity);

/// Where each of n entries has its row. The two stay apart, because together they can pass 32 bits.
struct Addresses {
  Value owner;  ///< `kNoRow` for an entry that does not count.
  Value row;    ///< Among the owner's rows of the group; likewise.
};

/// A device's distinct rows, sorted by (owner, row). A position among them is a slot.
/// Entries that do not count share one slot, which is never exchanged.
struct Route {
  Value rows;
  Value source;
  Value place;
  Value starts;  ///< [owners]: the first slot of each owner,
  Value stops;   ///< and the one after its last.
};

Route make_route(const Addresses& addresses, int64_t owners, int64_t capacity);

struct Fetched {
  Value rows;  ///< [capacity, width], by slot. The slot of entries that do not count is zero.
  Value rounds;
};

/// `read` runs on the owner, and turns [m] row numbers into [m, width]. With one owner, each device is its own.
Fetched fetch_rows(const Route& route, const GroupTraffic& traffic, int64_t width, const std::function<Value(Value)>& read);

struct Delivered {
  Values state;
  Value rounds;
};

/// Sends each slot's `payload` to its row's owner, which is every device where there is one owner.
///
/// `payload` turns [m] slots into arrays of [m, ...]. `apply` runs on the owner, with the state, [m] rows and the
/// payloads. All that any device has for a row arrives in one call, so that the row can be updated once.
/// The loop starts only when the integer `after`, which is not negative, is known: that orders it after the lookups,
/// so XLA need not copy the state.
Delivered deliver(const Route& route, const GroupTraffic& traffic, Value after, const Values& state,
                  const std::function<Values(Value)>& payload,
                  const std::function<Values(const Values&, Value, const Values&)>& apply);

}  // namespace shardwright
