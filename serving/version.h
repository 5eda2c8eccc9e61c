// One version of a served model: its transforms, its programs and its weights. A request uses one from start to end.
#pragma once

#include "serving/protocol/response.h"
#include "serving/scorer.h"
#include "serving/watched_folder.h"

namespace shardwright::serving {

/// Its members point to each other.
struct Version {
  /// Plans the model, and loads its weights. It refuses weights that are not finite, or that there is no room for.
  Version(int64_t number, const OpenExport& opened, const ServerOptions& options, const Cluster& cluster,
          std::shared_ptr<Runtime> devices, BatchHandler on_batch);
  Version(const Version&) = delete;
  Version& operator=(const Version&) = delete;

  const Model& model() const { return sizes.largest().model; }
  /// "version 2, with the weights of step 400 from DIR, on 1 CPU device, in batches of 1, 8 or 32"
  std::string describe();

  const int64_t number;
  const int64_t step;
  const std::string weights_place;
  const Learned learned;
  const BatchSizes sizes;
  const Responses responses;
  Scorer scorer;
  const RequestColumns columns;
  Batcher batcher;
  double nan_share = 0;  ///< What `Scorer::warm_up` has found.
};

}  // namespace shardwright::serving
