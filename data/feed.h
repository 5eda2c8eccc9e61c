// Batches, prepared ahead of the devices.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "data/transforms/encoder.h"
#include "parallel/plan/placement.h"

namespace shardwright {

struct FeedOptions {
  int64_t epochs = 1;
  /// The samples that a `Shuffle` keeps in memory. With 0 they keep their order.
  int64_t shuffle_buffer = 0;
  std::uint64_t seed = 0;
  /// Where to start. The samples before it in its epoch are read, and passed over.
  int64_t first_epoch = 0;
  int64_t first_sample = 0;
  /// The rows of each batch that this process needs. Where the others need not be read, they are zero.
  std::optional<Range> share = {};
  /// It ends after so many, if the epochs have not ended before.
  std::optional<int64_t> batches = {};
};

struct FedBatch {
  Samples samples;
  std::vector<Kept> kept = {};  ///< Rows that follow those of earlier batches, and reach at least to this one's end.
  double epochs_done = 0;       ///< With this batch. It is an estimate, except at an epoch's end.
  int64_t next_epoch = 0;       ///< Where the batch after it starts.
  int64_t next_sample = 0;
  std::shared_ptr<const Tally> tally = {};  ///< Of the rows that have been read, each counted once.

  bool ends_epoch() const { return next_sample == 0; }
};

/// An epoch ends with its partial batch. The batches depend on the files and the options alone.
class Feed {
 public:
  Feed(const Encoder& encoder, const FeedOptions& options);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  /// Waits for it. A fault in the files is thrown when the batches before it have been taken.
  std::optional<FedBatch> next();
  /// Of all rows, once `next` has given nothing.
  const Tally& tally() const { return tally_; }
  /// Waits until there is a batch, and tells whether there is.
  bool has_next();

 private:
  /// Tells whether anyone still wants batches.
  bool push(FedBatch batch);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<FedBatch> ready_;
  std::exception_ptr fault_;
  Tally tally_;
  bool ended_ = false;
  std::atomic<bool> stopped_ = false;
  std::thread producer_;
};

}  // namespace shardwright
