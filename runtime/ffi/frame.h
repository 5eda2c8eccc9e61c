// One call of a handler, as XLA describes it.
#pragma once

#include "kernels/kernel.h"
#include "runtime/ffi/abi.h"

namespace shardwright::ffi {

/// It lasts until the handler returns. The arrays last until the call is over, which a future can put off.
class Frame {
 public:
  explicit Frame(CallFrame& frame) : frame_(frame) {}

  const Api& api() const { return *frame_.api; }
  /// With its arrays and attributes, and no other thread.
  KernelCall call() const;
  /// A share of the cores, on XLA's threads, where so many calls run at once.
  Workers workers(int64_t sharers) const;
  /// Has one of those threads run a job, on whichever core.
  void schedule(std::function<void()> job) const;
  /// The same on all devices that run one launch of a program.
  int64_t run() const;
  int64_t device() const;
  /// Lets the handler return before the results are there.
  Future* put_off() const;

 private:
  void check(const Failure* failure) const;

  CallFrame& frame_;
};

Failure* failure_of(const Api& api, const char* message);
/// Ends a call that was put off, with a failure unless `fault` is empty. The device goes on in this thread.
void resume(const Api& api, Future* future, const std::string& fault);

}  // namespace shardwright::ffi
