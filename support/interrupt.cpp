#include "support/interrupt.h"

#include <chrono>
#include <utility>

#include "shardwright/interrupt.h"

namespace shardwright {
namespace {

constexpr std::chrono::milliseconds kInterval(50);

thread_local std::function<void()> current;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check) : outer_(std::exchange(current, std::move(check))) {}

InterruptScope::~InterruptScope() { current = std::move(outer_); }

void allow_interrupt() {
  thread_local std::chrono::steady_clock::time_point last_checked;
  if (!current || std::chrono::steady_clock::now() < last_checked + kInterval) return;
  last_checked = std::chrono::steady_clock::now();
  // A copy, since the check may itself open a scope.
  const std::function<void()> check = current;
  check();
}

}  // namespace shardwright
