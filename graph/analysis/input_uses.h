// What a model does with each of its inputs, as far as data must know.
#pragma once

#include <optional>
#include <vector>

#include "graph/model.h"

namespace shardwright {

struct InputUse {
  /// For ids and field ids: the values that are in range everywhere lie below this.
  std::optional<int64_t> limit;
  Sizes tables;  ///< Those whose rows it names, as it is.
  bool is_id = false;
  /// Of an input that only keyed tables look up: the largest capacity. It may hold any value, and `limit` is no limit.
  std::optional<int64_t> keys;
  bool is_weight = false;
  bool enters_arithmetic = false;  ///< On its way to a lookup.
  bool is_only_pooled = false;     ///< Nothing but bags read it, so the places of its entries mean nothing.
  bool is_mask_length = false;     ///< Positions are compared with it.
};

/// For each of the model's inputs.
std::vector<InputUse> find_input_uses(const Model& model);

/// The input that a node is, if it is one, or only reshapes or widens one.
std::optional<int64_t> plain_input(const Model& model, NodeId id);

}  // namespace shardwright
