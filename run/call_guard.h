// Calls from several threads on one session or engine.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace shardwright {

/// The threads that have a call under way or waiting, in the order in which they came.
struct CallQueue {
  std::mutex mutex;
  std::condition_variable moved;
  std::list<std::thread::id> threads;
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

}  // namespace shardwright
