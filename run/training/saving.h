// Where a training run's state comes from, and where it goes.
#pragma once

#include "checkpoint/run_folder.h"
#include "run/state/warm_start.h"
#include "run/training/periodic_saves.h"

namespace shardwright {

class RunState {
 public:
  /// Takes the folder for itself, and opens the checkpoint to resume or else the starting weights. `read` are the run's
  /// data files.
  RunState(const Model& model, const TrainOptions& options, const std::vector<Path>& read, Runtime& runtime);

  bool is_resumed() const { return is_resumed_; }
  /// Of this run, before it was resumed.
  int64_t steps_before() const { return weights_ ? weights_->steps_done() - position.first_step : 0; }

  /// The programs to train with, if the weights call for others than those given. They last as long as this does.
  const std::optional<Compilation>& other_programs(const Compilation& compilation);
  void start(DeviceSession& session, TrainResult& result);
  /// Null unless the run saves to a folder.
  std::unique_ptr<PeriodicSaves> checkpoints(DeviceSession& session, TrainResult& result) const;
  /// Does nothing if this step is saved already, or nothing is to be saved. `checkpoints` are those from above.
  void save(DeviceSession& session, PeriodicSaves* checkpoints, bool goes_on, TrainResult& result);
  /// From now on, a weight file that is there already is not replaced. The weights go beside it.
  void spare_earlier_file();
  /// Removes the checkpoints that are not to be kept.
  void prune() const;

  Learned learned;
  RunPosition position;

 private:
  const TrainOptions& options_;
  std::optional<Path> target_ = options_.save;
  std::optional<RunFolder> folder_;
  std::optional<WeightFile> weights_;
  std::optional<Compilation> adjusted_;
  bool is_resumed_ = false;
  std::optional<int64_t> saved_step_;
  double open_seconds_ = 0;
};

}  // namespace shardwright
