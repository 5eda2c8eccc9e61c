#include "cli/signals.h"

#include <atomic>
#include <csignal>
#include <mutex>

namespace shardwright::cli {
namespace {

std::atomic<int> noted = 0;

void note(int signal) {
  noted = signal;
  for (const int each : {SIGINT, SIGTERM}) std::signal(each, SIG_DFL);
}

}  // namespace

bool was_asked_to_stop() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const int each : {SIGINT, SIGTERM}) std::signal(each, note);
  });
  return noted != 0;
}

int noted_signal() { return noted; }

}  // namespace shardwright::cli
