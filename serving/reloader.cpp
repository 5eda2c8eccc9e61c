#include "serving/reloader.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include "driver/options.h"
#include "run/common.h"
#include "shardwright/interrupt.h"

namespace shardwright::serving {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenLooks(100);
/// How long files must stay the same where nothing tells whether they are being written, and before a writer is named.
constexpr int64_t kLooksOfDoubt = 20;
/// It leaves a reload about a tenth of a core that requests want too. With less, a busy server would take minutes.
constexpr int kNiceness = 10;

/// Ends a reload when the server stops.
struct Abandoned {};

thread_local const Reloader* reloader_of_this_thread = nullptr;

Cluster cluster_to_serve_on(const ServerOptions& options) {
  Cluster cluster = choose_cluster({.cluster = options.cluster, .memory = options.memory}, parse_cluster("cpu:1", ""));
  // Tables on the host are mapped from their file, or have only the rows that were trained.
  cluster.host_memory_override = int64_t{1} << 56;
  return cluster;
}

/// On a thread of its own, since a priority cannot be raised again. It takes none of TBB's, which requests need.
void at_low_priority(const std::function<void()>& work) {
  std::exception_ptr fault;
  std::thread([&] {
    const auto own = static_cast<id_t>(gettid());
    setpriority(PRIO_PROCESS, own, getpriority(PRIO_PROCESS, own) + kNiceness);
    with_threads(1, [&] {
      try {
        work();
      } catch (...) {
        fault = std::current_exception();
      }
    });
  }).join();
  if (fault) std::rethrow_exception(fault);
}

}  // namespace

Reloader::Reloader(const Path& folder, const ServerOptions& options, ServerMetrics& metrics)
    : options_(options),
      metrics_(metrics),
      folder_(folder, options, std::bind_front(&Reloader::say, this)),
      cluster_(cluster_to_serve_on(options)) {
  // Both now, since their threads would inherit a reload's priority.
  const Backend backend = find_backend(options.backend, cluster_);
  const auto launching = std::make_shared<std::mutex>();
  for (auto& set : devices_) set = std::make_shared<KeptDevices>(backend, cluster_.devices(), launching);

  current_ = load(1);
  current_->nan_share = current_->scorer.warm_up();
  tell(options.on_message, fmt::format("Loaded {}.", current_->describe()));
  if (current_->nan_share == 1)
    tell(options.on_message, Remark::warning("the model gives NaN for every sample that was made up to try it"));
  thread_ = std::thread([this] { watch(); });
}

std::shared_ptr<Version> Reloader::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void Reloader::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  stopped_.notify_all();
  if (reloader_of_this_thread == this) return;  // The handler of a message has called it.
  const std::scoped_lock lock(joining_);
  if (thread_.joinable()) thread_.join();
}

bool Reloader::pause(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return !stopped_.wait_for(lock, time, [&] { return is_stopping_.load(); });
}

void Reloader::say(const Remark& message) const noexcept {
  try {
    tell(options_.on_message, message);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is no caller to hear of it, and the server must go on.
  }
}

bool Reloader::is_complete(int64_t looks, bool follows_a_refusal) const {
  // Checkpoints have checksums, and a run may write them faster than the server looks.
  const bool is_checked = folder_.follows_checkpoints();
  if (looks == 0 && (!is_checked || follows_a_refusal)) return false;
  const Writers writers = folder_.writers();
  if (writers == Writers::Some && looks == kLooksOfDoubt)
    say("The new weights wait until the program that is writing them has closed its files.");
  return writers == Writers::None || (writers == Writers::Unknown && (is_checked || looks >= kLooksOfDoubt));
}

void Reloader::watch() {
  reloader_of_this_thread = this;
  int64_t looks = 0;
  bool was_refused = false;
  for (std::string before = stamp_; pause(kTimeBetweenLooks);) {
    try {
      const std::string stamp = folder_.stamp();
      looks = std::exchange(before, stamp) == stamp ? looks + 1 : 0;
      if (stamp == stamp_ || !is_complete(looks, was_refused)) continue;
      stamp_ = stamp;
      reload();
      was_refused = false;
    } catch (const Abandoned&) {
      return;
    } catch (const std::exception& error) {
      say(Remark::warning(
          fmt::format("the new weights are refused, and version {} goes on: {}", current()->number, error.what())));
      ++metrics_.refused_reloads;
      was_refused = true;
    }
    malloc_trim(0);
  }
}

std::shared_ptr<Version> Reloader::load(int64_t number) {
  const std::shared_ptr<KeptDevices>& devices = devices_[number % 2];
  const OpenExport opened = folder_.open(stamp_);
  devices->forget_unused();
  return std::make_shared<Version>(number, opened, options_, cluster_, devices,
                                   std::bind_front(&ServerMetrics::count_batch, &metrics_));
}

void Reloader::reload() {
  const std::shared_ptr<Version> former = current();
  std::shared_ptr<Version> next;
  at_low_priority([&] {
    const InterruptScope scope([this] {
      if (is_stopping_) throw Abandoned();  // NOLINT(bugprone-std-exception-baseclass): it must pass all handlers.
    });
    next = load(former->number + 1);
  });
  next->nan_share = next->scorer.warm_up();
  check_successor(*next, *former);
  const std::string description = next->describe();
  {
    const std::scoped_lock lock(mutex_);
    current_ = std::move(next);
  }
  say(fmt::format("Moved to {}.", description));
  // So that no request pays for freeing it, and its devices are free for the next version.
  while (former.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Reloader::check_successor(const Version& next, const Version& former) {
  if (next.model().name != former.model().name) {
    bad_input(next.weights_place,
              "its model is named {}, and clients ask for {}; keep the name, or start another server",
              quote(next.model().name), quote(former.model().name));
  }
  // Made-up samples need not suit a model. So they count only against the same model, or if all fail.
  const bool can_compare = next.model().text == former.model().text || next.nan_share == 1;
  if (can_compare && next.nan_share > former.nan_share) {
    fail(ErrorKind::Diverged, next.weights_place,
         "it gives NaN for samples that version {} scores; look for very large weights, and export again",
         former.number);
  }
}

}  // namespace shardwright::serving
