// The ops of a model file. Each expands into primitives as it is loaded, and keeps its name as their scope.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/expr.h"
#include "support/json_field.h"

namespace shardwright {

inline constexpr int64_t kLargestWidth = int64_t{1} << 24;

/// What an op may use while it expands. A `BadInput` error without a place gets the node's.
struct LayerContext {
  Field node;
  std::vector<Expr> inputs;
  /// The node's parameter `NAME.suffix`. By default it starts uniform within ±1/√fan_in.
  std::function<Expr(const std::string& suffix, const Sizes& shape, int64_t fan_in)> parameter;
  /// The table that a field names, and its number.
  std::function<std::pair<Expr, int64_t>(const Field& name)> table;
};

struct Layer {
  std::string name;
  int64_t least_inputs;
  int64_t most_inputs;
  Names attributes;
  /// The attributes that shape its parameters, which a node that shares them may leave out. Empty without parameters.
  Names parameter_attributes;
  std::function<Expr(const LayerContext&)> expand;
  bool takes_labels = false;  ///< As its second input.

  /// Every key that a node of this op may have.
  Names keys() const;
};

const std::vector<Layer>& layers();

// The families.
std::vector<Layer> embedding_layers();
std::vector<Layer> dense_layers();
std::vector<Layer> tensor_layers();

}  // namespace shardwright
