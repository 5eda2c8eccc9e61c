#include "runtime/ffi/meeting.h"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "support/fail.h"

namespace shardwright::ffi {
namespace {

struct Meeting {
  const Api* api = nullptr;
  std::vector<KernelCall> calls;  ///< By device.
  std::vector<Future*> waiting;
  std::string fault;
  std::atomic<size_t> resumed = 0;
};

struct Meetings {
  std::mutex mutex;
  std::map<std::pair<int64_t, int64_t>, std::shared_ptr<Meeting>> open;  ///< By launch and channel.
  std::map<int64_t, std::string> faults;                                 ///< Of the launches that were cancelled.
};

/// Steps may still run while the process ends, so it is never destroyed.
Meetings& meetings() {
  static auto* const kAll = new Meetings;
  return *kAll;
}

/// Returns the meeting to the last device that comes.
std::shared_ptr<Meeting> arrive(const Frame& frame, KernelCall call) {
  auto& [mutex, open, faults] = meetings();
  const int64_t devices = call.attributes.at("devices"), device = frame.device();
  const std::pair key(frame.run(), call.attributes.at("channel"));
  const std::scoped_lock lock(mutex);
  if (faults.contains(key.first)) throw std::runtime_error(faults.at(key.first));
  std::shared_ptr<Meeting>& meeting = open[key];
  if (!meeting) (meeting = std::make_shared<Meeting>())->calls.resize(devices);
  ensure(meeting->calls.at(device).results.empty(), "a device came to a meeting twice");
  meeting->api = &frame.api();
  meeting->calls[device] = std::move(call);
  if (std::ssize(meeting->waiting) + 1 == devices) return open.extract(key).mapped();
  meeting->waiting.push_back(frame.put_off());
  return nullptr;
}

}  // namespace

void meet(const Frame& frame, KernelCall call, void (*kernel)(const KernelCall&)) {
  KernelCall all = call;
  const std::shared_ptr<Meeting> meeting = arrive(frame, std::move(call));
  if (!meeting) return;
  all.together = meeting->calls;
  all.workers = frame.workers(1);
  try {
    kernel(all);
  } catch (const std::exception& error) {
    meeting->fault = error.what();
  }
  // With a thread for each core, and not for each device, a device has its core's cache until it next has to wait.
  const auto resume_all = [meeting] {
    for (size_t next = meeting->resumed++; next < meeting->waiting.size(); next = meeting->resumed++)
      resume(*meeting->api, meeting->waiting[next], meeting->fault);
  };
  const bool hands_over = std::ssize(meeting->calls) > all.workers.count;
  if (hands_over) meeting->waiting.push_back(frame.put_off());
  for (int64_t thread = 1; thread < std::min(all.workers.count, std::ssize(meeting->calls)); ++thread)
    all.workers.schedule(resume_all);
  if (hands_over) {
    frame.schedule(resume_all);
  } else if (!meeting->fault.empty()) {
    throw std::runtime_error(meeting->fault);
  }
}

void cancel_meetings(int64_t run, const std::string& fault) {
  auto& [mutex, open, faults] = meetings();
  std::vector<std::shared_ptr<Meeting>> cancelled;
  {
    const std::scoped_lock lock(mutex);
    faults.try_emplace(run, fault);
    for (auto each = open.lower_bound({run, 0}); each != open.end() && each->first.first == run;
         each = open.erase(each))
      cancelled.push_back(each->second);
  }
  for (const std::shared_ptr<Meeting>& meeting : cancelled) {
    for (Future* future : meeting->waiting) resume(*meeting->api, future, "a device has failed: " + fault);
  }
}

}  // namespace shardwright::ffi
