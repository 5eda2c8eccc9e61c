#include "runtime/ffi/frame.h"

#include <tbb/info.h>

#include <algorithm>
#include <memory>

#include <sched.h>
#include "support/fail.h"
#include "support/lists.h"

namespace shardwright::ffi {
namespace {

std::vector<KernelArray> arrays_of(const Buffers& given) {
  return collect(std::span(given.buffers, given.count), [](const Buffer* buffer) {
    const int dtype = buffer->dtype;
    const int64_t wide = dtype == Buffer::kInt64 || dtype == Buffer::kUInt64 ? 8 : 4;
    const int64_t bytes = dtype == Buffer::kBool ? 1 : (dtype == Buffer::kUInt16 ? 2 : wide);
    return KernelArray{buffer->data, bytes, {buffer->dims, buffer->dims + buffer->rank}};
  });
}

/// Moves this thread to another of its cores, if it is on that one.
void leave_core(int core) {
  cpu_set_t own;
  if (core < 0 || core >= CPU_SETSIZE || sched_getcpu() != core || sched_getaffinity(0, sizeof own, &own) != 0) return;
  cpu_set_t others = own;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof own, &own);
}

}  // namespace

void Frame::check(const Failure* failure) const { ensure(failure == nullptr, "XLA refused a request of a kernel"); }

KernelCall Frame::call() const {
  KernelCall call{arrays_of(frame_.operands), arrays_of(frame_.results)};
  const Attributes& given = frame_.attributes;
  for (int64_t i = 0; i < given.count; ++i) {
    call.attributes[{given.names[i]->text, given.names[i]->size}] =
        *static_cast<const int64_t*>(given.values[i]->value);
  }
  return call;
}

void Frame::schedule(std::function<void()> job) const {
  using Job = std::function<void()>;
  const auto run_once = [](void* own) { (*std::unique_ptr<Job>(static_cast<Job*>(own)))(); };
  OfCall<Task> request{{sizeof request, nullptr}, frame_.context, {run_once, new Job(std::move(job))}};
  // XLA may have no threads to lend.
  if (api().schedule(&request) != nullptr) run_once(request.value.data);
}

Workers Frame::workers(int64_t sharers) const {
  static const int64_t kCores = tbb::info::default_concurrency();
  // On a busy machine, Linux often wakes a thread on its waker's core, and lets another core idle for milliseconds.
  const auto beside = [*this](std::function<void()> job) {
    schedule([job = std::move(job), core = sched_getcpu()] {
      leave_core(core);
      job();
    });
    sched_yield();
  };
  return {ceil_div(kCores, sharers), beside};
}

int64_t Frame::run() const {
  OfCall<std::int64_t> request{{sizeof request, nullptr}, frame_.context, 0};
  check(api().get_run(&request));
  return request.value;
}

int64_t Frame::device() const {
  OfCall<std::int32_t> request{{sizeof request, nullptr}, frame_.context, 0};
  check(api().get_device(&request));
  return request.value;
}

Future* Frame::put_off() const {
  OfFuture request{{sizeof request, nullptr}, nullptr, nullptr};
  check(api().create_future(&request));
  return frame_.future = request.future;
}

Failure* failure_of(const Api& api, const char* message) {
  NewFailure failure{{sizeof failure, nullptr}, message, NewFailure::kInternal};
  return api.create_failure(&failure);
}

void resume(const Api& api, Future* future, const std::string& fault) {
  OfFuture request{{sizeof request, nullptr}, future, fault.empty() ? nullptr : failure_of(api, fault.c_str())};
  (fault.empty() ? api.fulfil_future : api.fail_future)(&request);
}

}  // namespace shardwright::ffi
