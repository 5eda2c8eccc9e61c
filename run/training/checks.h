// Finding a training run's faults early.
#pragma once

#include "run/common.h"

namespace shardwright {

/// Reads the first rows of every file, or at most `rows`. Ids are checked against the tables that `nodes` look them up
/// in, unless `allow_out_of_range`.
void check_first_rows(const Encoder& encoder, const std::vector<NodeId>& nodes, bool allow_out_of_range,
                      int64_t rows = kInt64Max);

/// Refuses a place that has no room for the model's parameters and slots.
void check_room_to_save(const Model& model, const Path& save);

}  // namespace shardwright
