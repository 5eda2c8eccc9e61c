// Work that the host does on a batch before a program can take it, such as sorting its ids.
#pragma once

#include "arrays/batch.h"
#include "parallel/ir/composite.h"
#include "parallel/plan/placement.h"

namespace shardwright {

/// Makes the arguments of one `Staging`, for this process's devices. It keeps its memory from batch to batch.
class HostStage {
 public:
  virtual ~HostStage() = default;

  /// Uses no device and no other process. Returns what this process's samples need, such as a number of minibatches.
  virtual Sizes prepare(const Batch& batch) = 0;
  /// Writes the arguments, given the greatest of each need in any process. Returns the room that the program must have
  /// for them, as `prepare_for` takes it.
  virtual int64_t feed(const Sizes& needs) = 0;
  /// One device's part of an argument, until the next `prepare`.
  virtual const void* elements(const Port& port, int64_t device) const = 0;
};

/// The list of stages: the one that an exchange's `staging` calls for.
std::unique_ptr<HostStage> make_stage(std::shared_ptr<const Staging> staging, Range devices);

}  // namespace shardwright
