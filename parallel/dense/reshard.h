// Moving a tensor from one sharding to another.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "parallel/ir/sharding.h"
#include "parallel/target/usage.h"

namespace shardwright {

struct ReshardStep {
  enum class Kind {
    AllReduce,
    ReduceScatter,
    AllGather,
    AllToAll,
    Slice,
    KeepOne,  ///< Makes a finished sum pending: all but the first device along the axes take zero.
  };

  Kind kind;
  Sizes axes;
  int64_t joined = 0;  ///< The dimension that the axes split before,
  int64_t split = 0;   ///< and the one that they split after.
};

struct ReshardPath {
  std::vector<ReshardStep> steps;
  Usage usage;
  double seconds = 0;
};

/// Finds the cheapest paths, and remembers them. One thread uses it at a time.
class Resharder {
 public:
  Resharder(const Mesh& mesh, const Cluster& cluster);
  ~Resharder();

  /// The cheapest sequence of single collectives that turns `from` into `to`.
  ///
  /// On a mesh {x: 2, y: 4}, [{x}, {}] to [{}, {x}] is one all-to-all over x.
  /// The search prices this path and the partitioner emits it.
  const ReshardPath& path(const TensorType& type, const Sharding& from, const Sharding& to);

 private:
  class Paths;

  const Mesh& mesh_;
  const Cluster& cluster_;
  std::map<TensorType, std::unique_ptr<Paths>> by_type_;
  ReshardPath empty_;
};

}  // namespace shardwright
