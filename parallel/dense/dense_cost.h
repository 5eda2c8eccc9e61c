// What the dense part of a step costs: each node under its strategy, and the reshards between them.
#pragma once

#include <optional>
#include <vector>

#include "parallel/dense/reshard.h"
#include "parallel/plan/first_layer.h"

namespace shardwright {

/// One need of a tensor in some sharding.
struct Use {
  static constexpr int64_t kStored = -1;  ///< The tensor is the new value of the leaf `user`.
  static constexpr int64_t kResult = -2;  ///< The program returns it. `user` is the tensor itself.

  NodeId user;
  int64_t operand;
};

/// How a program returns a tensor: by sample, or else whole.
Sharding result_sharding(const TensorType& type, const Mesh& mesh);

/// One thread uses it at a time.
class DenseCost {
 public:
  DenseCost(const Model& model, const Step& step, const Mesh& mesh, const Cluster& cluster,
            const std::optional<FirstLayer>& at_owners);

  const Prices& prices() const { return prices_; }
  /// Empty for tables and their gradients, which the exchanges move.
  const std::vector<Use>& uses(NodeId tensor) const { return uses_[tensor]; }
  /// `user` is the sharding of `use.user`.
  Sharding wanted(const Use& use, const NodeSharding& user) const;
  const ReshardPath& reshard(NodeId tensor, const Sharding& from, const Sharding& to) {
    return resharder_.path(step_.graph[tensor].type, from, to);
  }

  /// The node's own work. A lookup's is the tables'.
  Usage usage(NodeId id, const Strategy& strategy, const NodeSharding& sharding);
  /// The bytes of one device's part.
  double bytes(NodeId id, const Sharding& sharding) const;
  /// Whether XLA is expected to store the node's value, and not to compute it inside its user.
  bool is_stored(NodeId id) const { return stored_[id]; }

 private:
  void find_uses();
  void find_stored();
  Usage usage_at_owners(NodeId id, const NodeSharding& sharding) const;

  const Model& model_;
  const Step& step_;
  const Mesh& mesh_;
  const Cluster& cluster_;
  const std::optional<FirstLayer>& at_owners_;
  Prices prices_{cluster_};
  Resharder resharder_{mesh_, cluster_};
  NodeMap<std::vector<Use>> uses_{step_.graph};
  NodeMap<bool> stored_{step_.graph};
};

}  // namespace shardwright
