// What a call on a session or an engine must pass: its turn among threads, and checks of its samples and scores.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/session.h"

namespace shardwright {

/// The threads that have a call under way or waiting, in the order in which they came.
struct CallQueue {
  std::mutex mutex;
  std::condition_variable moved;
  std::list<std::thread::id> threads;

  /// Whether this thread is in a callback of a call.
  bool has_this_thread();
};

/// Waits for the calls that came before, or for an interrupt. It refuses a callback that calls again, which would wait
/// for ever.
class OneAtATime {
 public:
  explicit OneAtATime(CallQueue& queue);
  OneAtATime(const OneAtATime&) = delete;
  OneAtATime& operator=(const OneAtATime&) = delete;
  ~OneAtATime() { leave(); }

 private:
  bool has_turn_soon() const;
  void leave() const;

  CallQueue& queue_;
  std::thread::id thread_ = std::this_thread::get_id();
};

/// Each process has `own` samples for its share of a batch. Returns how many all have, and refuses gaps between them.
int64_t count_samples(DeviceSession& session, int64_t own, bool may_be_empty = true);

/// Names a sample for a message, from its number among those that are checked.
using SamplePlace = std::function<std::string(int64_t)>;

/// A `Diverged` error with the output's name, if one has a NaN for any of the first `samples` of the batch.
void check_scores(const Model& model, const Prediction& prediction, int64_t samples, const SamplePlace& place);
/// The same for whole outputs, of that many samples.
void check_scores(const HostArrays& outputs, int64_t samples);

}  // namespace shardwright
