// The two halves of an `in_batch_softmax`, where items have vectors that can be computed without any query.
#pragma once

#include "arrays/batch.h"
#include "graph/source.h"

namespace shardwright {

struct Towers {
  Output queries;
  Output items;
  Sizes query_inputs;
  Sizes item_inputs;           ///< With any of `ids`, and with those that they follow.
  std::optional<int64_t> ids;  ///< The input by which the loss tells items apart.
  /// The column behind that input, or behind an item's only one, if there is just one. It tells items apart even where
  /// their ids are hashed alike, or are unknown.
  Names name_column = {};
};

/// Absent unless each sample has one query and one item, which come from different inputs.
std::optional<Towers> find_towers(const Model& model, const LossNode& loss);

/// A hash of one sample's values of those inputs. Where a sample has several `parts`, an input counts if it has as many
/// along its first axis, and gives only that `part`.
std::uint64_t mark_of(const Model& model, const Batch& batch, const Sizes& inputs, int64_t sample, int64_t part = 0,
                      int64_t parts = 1);

}  // namespace shardwright
