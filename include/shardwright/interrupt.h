// Ending a long call early.
#pragma once

#include <functional>

namespace shardwright {

/// While it lives, the long calls that this thread makes call `check` several times a second, on this thread. Whatever
/// `check` throws ends the call and comes out of it. XLA's own compiling, and a step that has begun, are waited for.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  std::function<void()> outer_;
};

}  // namespace shardwright
