#include "run/call_guard.h"

#include <algorithm>
#include <cmath>

#include "run/common.h"
#include "runtime/processes.h"
#include "support/interrupt.h"

namespace shardwright {
namespace {

void check_score(const std::string& output, const void* floats, int64_t samples, int64_t width,
                 const SamplePlace& place) {
  const std::span values(static_cast<const float*>(floats), samples * width);
  const auto found = std::ranges::find_if(values, [](float value) { return std::isnan(value); });
  if (found == values.end()) return;
  fail(ErrorKind::Diverged, place((found - values.begin()) / width),
       "the output {} is NaN; look for NaN or very large values in this sample and in the weights, or for a division "
       "by zero or a logarithm of a negative number",
       quote(output));
}

}  // namespace

bool CallQueue::has_this_thread() {
  const std::scoped_lock lock(mutex);
  return std::ranges::count(threads, std::this_thread::get_id()) > 0;
}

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

int64_t count_samples(DeviceSession& session, int64_t own, bool may_be_empty) {
  const std::vector<Sizes> all = share_numbers(session.runtime(), {own, own_rows(session).size()});
  int64_t total = 0;
  int64_t room_before = 0;
  for (size_t process = 0; process < all.size(); ++process) {
    const auto [samples, room] = std::pair(all[process][0], all[process][1]);
    const std::string place = all.size() == 1 ? "the batch" : fmt::format("the batch of process {}", process);
    if (samples > room) {
      bad_input(place, "it has {}, and there is room for {}; cut it up, or plan for a larger batch",
                counted(samples, "sample"), format_count(room));
    }
    if (samples > 0 && total < room_before)
      bad_input(place, "it has samples, and an earlier process's is not full; fill the processes' batches in order");
    total += samples;
    room_before += room;
  }
  if (total == 0 && !may_be_empty) bad_input("the batch", "it has no samples; give at least one");
  return total;
}

void check_scores(const Model& model, const Prediction& prediction, int64_t samples, const SamplePlace& place) {
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const TensorType& type = model.graph[model.outputs[i].node].type;
    if (type.dtype == DType::Float32 && type.has_batch_first())
      check_score(model.outputs[i].name, prediction.outputs[i].data(), samples, type.sample_elements(), place);
  }
}

void check_scores(const HostArrays& outputs, int64_t samples) {
  const auto place = [](int64_t sample) { return fmt::format("sample {}", sample); };
  for (const auto& [name, array] : outputs) {
    if (array.dtype == "F32" && samples > 0)
      check_score(name, array.bytes.data(), samples, product(array.shape) / samples, place);
  }
}

}  // namespace shardwright
