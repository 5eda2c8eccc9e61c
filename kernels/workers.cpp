#include "kernels/workers.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

namespace shardwright {
namespace {

/// A helper may start after the caller has returned. It then finds no task, and never reads `work`.
struct TaskList {
  int64_t count = 0;
  const std::function<void(int64_t)>* work = nullptr;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::once_flag fails;
  std::exception_ptr failure;

  void take_all() {
    for (int64_t task = next++; task < count; task = next++) {
      try {
        (*work)(task);
      } catch (...) {
        std::call_once(fails, [this] { failure = std::current_exception(); });
      }
      if (++done == count) done.notify_one();
    }
  }
};

}  // namespace

void Workers::for_each(int64_t tasks, const std::function<void(int64_t)>& work) const {
  const auto list = std::make_shared<TaskList>();
  list->count = tasks;
  list->work = &work;
  for (int64_t helper = 1; helper < std::min(count, tasks); ++helper) schedule([list] { list->take_all(); });
  list->take_all();
  for (int64_t done = list->done; done < tasks; done = list->done) list->done.wait(done);
  if (list->failure) std::rethrow_exception(std::exchange(list->failure, nullptr));
}

void Workers::for_runs(int64_t items, int64_t grain, const std::function<void(int64_t, int64_t)>& work) const {
  constexpr int64_t kRunsOfAThread = 16;
  if (count == 1 || items <= grain) return work(0, items);
  const int64_t size = std::max(grain, ceil_div(items, count * kRunsOfAThread));
  for_each(ceil_div(items, size), [&](int64_t run) { work(run * size, std::min(items, (run + 1) * size)); });
}

}  // namespace shardwright
