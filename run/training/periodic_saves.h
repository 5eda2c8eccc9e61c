// The checkpoints of one run: whole ones and the deltas between them, most of them written while training goes on.
#pragma once

#include "checkpoint/run_folder.h"
#include "run/state/checkpoint_writer.h"

namespace shardwright {

/// It listens to the session, which must outlive it. With several processes, all make the same calls.
class PeriodicSaves {
 public:
  /// Only the first process has the `folder`.
  PeriodicSaves(DeviceSession& session, const TrainOptions& options, const std::optional<RunFolder>& folder,
                TrainResult& result)
      : session_(session), options_(options), folder_(folder), result_(result) {}
  PeriodicSaves(const PeriodicSaves&) = delete;
  PeriodicSaves& operator=(const PeriodicSaves&) = delete;
  ~PeriodicSaves() { session_.on_change = nullptr; }

  /// After the one before. If training `goes_on`, it may return before the checkpoint is written, which then takes the
  /// place of those that are not to be kept.
  void save(const Attachments& attachments, const RunPosition& run, bool goes_on);
  /// Between steps. It throws the failure of a save in the background.
  void poll();
  /// The same, once that is over.
  void finish();

 private:
  void listen();

  DeviceSession& session_;
  const TrainOptions& options_;
  const std::optional<RunFolder>& folder_;
  TrainResult& result_;
  std::optional<CheckpointWriter> writer_;
  bool is_beside_training_ = false;
  std::optional<Parent> last_;
  std::optional<ChangeLog> changes_;  ///< Since that, if the next checkpoint is a delta.
  int64_t deltas_ = 0;                ///< Since the last whole one.
};

}  // namespace shardwright
