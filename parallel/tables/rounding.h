// The noise that rounds the updates of a table in bfloat16. It follows from where an element is in the whole table.
#pragma once

#include "parallel/tables/exchange_lowering.h"

namespace shardwright {

/// [m, the group's width], unsigned, for [m] of the group's rows on this device.
Value rounding_noise(const GroupContext& context, Value rows, Value steps_done);
/// [shards, 7], unsigned: what that noise depends on, for the kernel. A shard of another group has no rows.
Value shards_for_rounding(const GroupContext& context);

}  // namespace shardwright
