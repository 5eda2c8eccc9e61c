// The version that is served, and the thread that replaces it when its files change.
#pragma once

#include <array>
#include <thread>

#include "serving/devices.h"
#include "serving/metrics.h"
#include "serving/version.h"

namespace shardwright::serving {

class Reloader {
 public:
  /// Loads the first version, and starts to watch. The options and the metrics must outlive it.
  Reloader(const Path& folder, const ServerOptions& options, ServerMetrics& metrics);
  Reloader(const Reloader&) = delete;
  Reloader& operator=(const Reloader&) = delete;
  ~Reloader() { stop(); }

  /// A version lives, and keeps the next but one from loading, for as long as this is held.
  std::shared_ptr<Version> current() const;
  /// Gives up any reload that is under way, and returns when no more messages will come.
  void stop();

 private:
  void watch();
  /// Whether files that have been the same for so many looks can be taken as complete.
  bool is_complete(int64_t looks, bool follows_a_refusal) const;
  void reload();
  std::shared_ptr<Version> load(int64_t number);
  /// Refuses a version that its clients could not go on with.
  static void check_successor(const Version& next, const Version& former);
  /// Returns whether to go on.
  bool pause(std::chrono::milliseconds time);
  void say(const Remark& message) const noexcept;

  const ServerOptions& options_;
  ServerMetrics& metrics_;
  WatchedFolder folder_;
  Cluster cluster_;
  std::array<std::shared_ptr<KeptDevices>, 2> devices_;
  std::string stamp_;  ///< Of what was last loaded or refused.

  mutable std::mutex mutex_;
  std::shared_ptr<Version> current_;
  std::condition_variable stopped_;
  std::atomic<bool> is_stopping_ = false;
  std::mutex joining_;
  std::thread thread_;
};

}  // namespace shardwright::serving
