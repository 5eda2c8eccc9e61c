// Writing one checkpoint, at once or while training goes on. With several processes, all make the same calls.
#pragma once

#include <future>

#include "run/common.h"
#include "run/state/snapshot.h"

namespace shardwright {

struct CheckpointOptions {
  Path target;  ///< Only the first process needs it.
  Attachments attachments;
  RunPosition run = {};
  /// For a delta.
  std::optional<Parent> parent = {};
  const ChangeLog* changes = nullptr;
  bool starts_delta = false;
  /// It is called in the first process once the checkpoint is in its place, and perhaps in another thread.
  std::function<void()> on_saved = {};
};

struct SavedCheckpoint {
  Path path;
  std::string checksum;  ///< Only the first process has it.
  double seconds;
};

class CheckpointWriter {
 public:
  /// It takes the state as it is now.
  CheckpointWriter(DeviceSession& session, CheckpointOptions options);
  /// It waits for the files that are being written, since they are read from the session's memory.
  ~CheckpointWriter() = default;

  /// Whether training may go on before it is written. The session must then pass all changes on to `rows`.
  bool freeze() { return snapshot_.freeze(); }
  /// Once it is frozen.
  void start_in_background();
  FrozenRows& rows() { return snapshot_.rows; }
  /// In all processes, or it has failed. If so, `finish` will not wait.
  bool is_written();
  /// A failure in one process is thrown in all.
  SavedCheckpoint finish();

 private:
  /// Returns a line for each.
  std::string write_files(bool in_parallel);
  /// From the lines of all processes.
  void complete(const Names& written);

  Clock::time_point start_ = Clock::now();
  DeviceSession& session_;
  CheckpointOptions options_;
  int64_t step_;
  bool is_alone_;
  std::optional<StagedFolder> staged_;
  Path staging_;
  Snapshot snapshot_;
  SavedCheckpoint saved_{};
  std::future<std::string> in_background_;
};

}  // namespace shardwright
