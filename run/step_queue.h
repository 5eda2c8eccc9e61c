// The steps that a session has given its devices, and whose outcomes nobody has yet waited for.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <memory>

#include "runtime/session.h"

namespace shardwright {

struct StepOutcome {
  std::atomic<bool> is_known = false;
  double loss = 0;
  std::exception_ptr failure;
  std::atomic<bool> was_reported = false;

  /// Another thread may be finishing it, as it closes the session.
  double get() {
    is_known.wait(false);
    was_reported = true;
    if (failure) std::rethrow_exception(failure);
    return loss;
  }
};

class StepQueue {
 public:
  /// `on_applied` hears of each step that has changed the state.
  explicit StepQueue(std::function<void(const StepResult&)> on_applied) : on_applied_(std::move(on_applied)) {}

  std::shared_ptr<StepOutcome> add(PendingStep step);
  /// Until at most so many are left. Once one has failed, it waits for all.
  void wait(size_t left = 0);
  /// Until that one is known.
  void wait_for(const StepOutcome& outcome);
  /// Throws the failure that nobody has seen, if there is one. No step may fail in silence.
  void report();
  /// Without waiting. The losses of the steps that are left can then never be read.
  void give_up();

 private:
  std::function<void(const StepResult&)> on_applied_;
  std::deque<std::pair<PendingStep, std::shared_ptr<StepOutcome>>> steps_;
  std::shared_ptr<StepOutcome> first_failed_;
};

}  // namespace shardwright
