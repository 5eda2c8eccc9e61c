#include "runtime/stages/host_stage.h"

#include "runtime/stages/sparsecore/buffers.h"

namespace shardwright {

std::unique_ptr<HostStage> make_stage(std::shared_ptr<const Staging> staging, Range devices) {
  ensure(staging->exchange() == Exchange::SparseCore, "an exchange has no stage on the host");
  return std::make_unique<SparseCoreBuffers>(std::static_pointer_cast<const SparseCoreStack>(std::move(staging)),
                                             devices);
}

}  // namespace shardwright
