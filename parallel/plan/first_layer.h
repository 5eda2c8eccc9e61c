// A first dense layer that can be applied where the tables are.
//
// Under `pool`, a table's owner has its results for the whole batch. If they all go into one matmul, the owner can
// multiply them by their rows of the weight, and only the product is summed over the devices. The results then stay
// split by column or by feature, however the tables are placed.
#pragma once

#include <optional>
#include <vector>

#include "parallel/plan/plan.h"

namespace shardwright {

struct FirstLayer {
  /// A run of the columns of `features`.
  struct Part {
    NodeId node;
    int64_t start;
    int64_t width;
  };

  NodeId product;   ///< features × weight
  NodeId features;  ///< [batch, width]
  std::vector<Part> lookups;
  std::vector<Part> others;   ///< Dense features, and lookups that something else uses too.
  std::vector<NodeId> joins;  ///< The reshapes and concatenations that lead to `features`.
  int64_t units;
  int64_t other_width = 0;
  bool others_learn = false;
};

/// Of all such layers, the one with the most pooled columns.
std::optional<FirstLayer> find_first_layer(const Step& step);

/// That layer, if the strategies apply it at the owners.
std::optional<FirstLayer> layer_at_owners(const Step& step, const NodeMap<Strategy>& dense);

/// The owner needs whole sums, and has only its own columns of their gradient.
bool can_stay_split(const Table& table, const Placement& placement);

}  // namespace shardwright
