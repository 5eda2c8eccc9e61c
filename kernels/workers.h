// The threads that a kernel may use. They are the back end's: a kernel starts none.
#pragma once

#include <functional>

#include "support/integers.h"

namespace shardwright {

struct Workers {
  int64_t count = 1;  ///< With the caller's thread.
  /// Has another thread run a job, sooner or later.
  std::function<void(std::function<void()>)> schedule = {};

  /// Calls `work` once for each number below `tasks`, in any order. The caller takes tasks too, and waits only for
  /// those that another thread has begun. So this ends even if all other threads are busy.
  void for_each(int64_t tasks, const std::function<void(int64_t task)>& work) const;
  /// The same for runs of the numbers below `items`: a few for each thread, and none shorter than `grain`, but the
  /// last.
  void for_runs(int64_t items, int64_t grain, const std::function<void(int64_t first, int64_t end)>& work) const;
};

}  // namespace shardwright
