// A run's place in its data, and whether that still holds when the run is resumed.
#pragma once

#include "checkpoint/index.h"
#include "run/common.h"

namespace shardwright {

/// "2 files of 1,024 bytes"
std::string describe_files(const Dataset& data);

/// `data` is null for random batches.
DataOrder order_of(const Dataset* data, const FeedOptions& feeding);

/// All processes make the same calls.
class PlaceKeeper {
 public:
  /// `own` are this process's rows of each batch.
  PlaceKeeper(RunPosition& position, Runtime& runtime, Range own) : position_(position), runtime_(runtime), own_(own) {}

  /// Keeps the position if the samples before it are those that the run has had. Otherwise it goes back to the start of
  /// the data, or for another order to that of the epoch. Returns what the user should be told, if anything.
  std::string take_up(const Encoder* encoder, const FeedOptions& feeding);
  /// After a step on that batch.
  void advance(const FedBatch& fed);
  /// Before the position is saved.
  void settle();

 private:
  /// Of this process's rows among the batch's first `count`, which follow `before` others in the epoch.
  std::uint64_t digest_of(const Batch& batch, int64_t before, int64_t count) const;
  std::uint64_t sum_over_processes(std::uint64_t own) const;
  /// Reads the data up to the position, which moves to the next epoch if the data now ends there.
  bool starts_alike(const Encoder& encoder, FeedOptions feeding);

  RunPosition& position_;
  Runtime& runtime_;
  Range own_;
  std::uint64_t unsettled_ = 0;
};

}  // namespace shardwright
