// How dense tensors, and the ops on them, are spread over a mesh of devices.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace shardwright {

struct MeshAxis {
  std::string name;
  int64_t size;
  bool operator==(const MeshAxis&) const = default;
};

/// Devices are numbered row-major over the axes.
struct Mesh {
  std::vector<MeshAxis> axes;

  Sizes all_axes() const { return first_integers(std::ssize(axes)); }
  int64_t size(const Sizes& some_axes) const;
  int64_t devices() const { return size(all_axes()); }
  std::vector<std::string> names(const Sizes& some_axes) const;
  /// Which part a device has of a dimension that `some_axes` split, the first being the major one.
  int64_t part_of(int64_t device, const Sizes& some_axes) const;
  /// The sets of devices that differ only along `some_axes`, each in the order of its parts.
  std::vector<Sizes> groups(const Sizes& some_axes) const;
  bool operator==(const Mesh&) const = default;
};

struct Sharding {
  std::vector<Sizes> dims;  ///< For each dimension, the mesh axes that split it, in the order of the mesh.
  Sizes pending = {};       ///< The axes over which the devices' values have yet to be summed.

  static Sharding replicated(int64_t rank) { return {std::vector<Sizes>(rank)}; }
  /// The first dimension is split over every device.
  static Sharding by_device(int64_t rank, const Mesh& mesh);
  auto operator<=>(const Sharding&) const = default;
};

/// A batch is padded to a multiple of the devices. Other dimensions can be split only where they divide.
bool divides(const TensorType& type, const Sharding& sharding, const Mesh& mesh);
/// One device's shape.
Sizes local_shape(const TensorType& type, const Sharding& sharding, const Mesh& mesh);

/// What each mesh axis does in a node: it splits the factor of that number, or one of the two below.
struct Strategy {
  static constexpr int64_t kRepeats = -1;       ///< Its devices all compute the same.
  static constexpr int64_t kKeepsPending = -2;  ///< The op is linear, and is applied to the terms of a pending sum.

  Sizes axes;
  /// For the matmuls of a `FirstLayer`: the factor that the axes split is dealt out as the tables are placed.
  bool at_owners = false;
  /// Where a hint asks for a sharding that the op cannot make, the result is moved there before it is used.
  std::optional<Sharding> held = {};

  bool operator==(const Strategy&) const = default;
};

/// The strategy that gives a leaf, or an element-wise op, that sharding.
Strategy splitting(const Sharding& sharding, const Mesh& mesh);

bool can_keep_pending(const Node& node);

struct NodeSharding {
  std::vector<Sharding> operands;
  Sharding made;
  Sharding result;          ///< As its users find it.
  Sizes maximum_axes = {};  ///< Only sums are left pending. A maximum that is split over these is finished at once.
};

/// What a strategy needs of a node's operands, and makes of its result. It follows from the op's factors alone.
NodeSharding shard_node(const Graph& graph, const Node& node, const Strategy& strategy, const Mesh& mesh);

/// Whether the node's operands and result all divide.
bool divides(const Graph& graph, const Node& node, const NodeSharding& sharding, const Mesh& mesh);

/// "data" 2 x "model" 4
std::string describe(const Mesh& mesh);

/// As in a hints file: [null, "model"].
std::string describe(const Sharding& sharding, const Mesh& mesh);

}  // namespace shardwright
