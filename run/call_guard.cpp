#include "run/call_guard.h"

#include <algorithm>
#include <chrono>

#include "support/fail.h"
#include "support/interrupt.h"

namespace shardwright {

OneAtATime::OneAtATime(CallQueue& queue) : queue_(queue) {
  {
    const std::scoped_lock lock(queue.mutex);
    if (std::ranges::count(queue.threads, thread_) > 0)
      fail(ErrorKind::OutOfOrder, "", "another call is under way on this thread; do not call again from a callback");
    queue.threads.push_back(thread_);
  }
  try {
    // Without the mutex, since the check may wait for Python's lock.
    while (!has_turn_soon()) allow_interrupt();
  } catch (...) {
    leave();
    throw;
  }
}

bool OneAtATime::has_turn_soon() const {
  constexpr std::chrono::milliseconds kPatience(50);
  std::unique_lock lock(queue_.mutex);
  return queue_.moved.wait_for(lock, kPatience, [&] { return queue_.threads.front() == thread_; });
}

void OneAtATime::leave() const {
  const std::scoped_lock lock(queue_.mutex);
  queue_.threads.remove(thread_);
  queue_.moved.notify_all();
}

}  // namespace shardwright
