// Judging retrieval by the place that each sample's own item gets.
#pragma once

#include "data/metrics.h"

namespace shardwright {

/// Its one operand has ranks, as `LossNode::rank` does. It gives recall and NDCG at each of the `cuts`, and the mean
/// reciprocal rank.
std::unique_ptr<Judge> judge_of_ranks(const Sizes& cuts);

/// For an `in_batch_softmax` that has no catalogue. It ranks among the items of the held-out samples, which flatters a
/// model, and so says that in its metrics' names.
std::unique_ptr<Judge> judge_among_held_out(size_t width, bool has_ids, const Sizes& cuts);

}  // namespace shardwright
