#include "run/step_queue.h"

#include <utility>

#include "shardwright/error.h"

namespace shardwright {

std::shared_ptr<StepOutcome> StepQueue::add(PendingStep step) {
  return steps_.emplace_back(std::move(step), std::make_shared<StepOutcome>()).second;
}

void StepQueue::wait(size_t left) {
  while (steps_.size() > left) {
    const auto [step, outcome] = steps_.front();
    StepResult result;
    try {
      result = step.wait();
    } catch (const Error& error) {
      const char* more = steps_.size() == 1 ? "" : ". The step that was queued behind it changed nothing either";
      outcome->failure = std::make_exception_ptr(Error(error.kind(), error.place(), error.message() + more));
      if (!first_failed_ || first_failed_->was_reported) first_failed_ = outcome;
      left = 0;
    }
    outcome->loss = result.loss;
    outcome->is_known = true;
    outcome->is_known.notify_all();
    steps_.pop_front();
    if (!outcome->failure) on_applied_(result);
  }
}

void StepQueue::wait_for(const StepOutcome& outcome) {
  while (!outcome.is_known && !steps_.empty()) wait(steps_.size() - 1);
}

void StepQueue::give_up() {
  for (const auto& [step, outcome] : std::exchange(steps_, {})) {
    outcome->failure =
        std::make_exception_ptr(Error(ErrorKind::OutOfOrder, "", "its session was closed before the step was over"));
    outcome->is_known = true;
    outcome->is_known.notify_all();
  }
}

void StepQueue::report() {
  const std::shared_ptr<StepOutcome> failed = std::exchange(first_failed_, nullptr);
  if (failed && !failed->was_reported) failed->get();
}

}  // namespace shardwright
