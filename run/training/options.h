// What `train`'s options come to, once they are checked against each other.
#pragma once

#include "run/common.h"

namespace shardwright {

/// With the defaults that depend on other options. A holdout makes the data the `eval` files too.
TrainOptions settled(TrainOptions options);

/// Nothing where only the data can tell.
std::optional<int64_t> count_steps(const TrainOptions& options);

/// For all the run's epochs. `shape` is one of its batches.
FeedOptions feeding_for(const TrainOptions& options, const Model& model, const Batch& shape);

/// Random batches repeat, so that there is something to learn.
inline constexpr int64_t kRandomBatches = 8;

}  // namespace shardwright
