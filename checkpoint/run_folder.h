// The folder that `train --save` writes: a checkpoint `run-R-step-N` for each save.
#pragma once

#include <optional>

#include "support/files.h"

namespace shardwright {

/// The last of the last run.
std::optional<Path> newest_checkpoint(const Path& folder);

/// That, unless its run stops early: then the run's best.
std::optional<Path> chosen_checkpoint(const Path& folder);

/// Only one may exist for a folder, in any process.
class RunFolder {
 public:
  /// Without `resumes` it starts a new run, and leaves the checkpoints of earlier ones alone.
  RunFolder(const Path& folder, bool resumes);

  int64_t run() const { return run_; }
  /// Whether this run has a checkpoint of a later step.
  bool is_past(int64_t step) const;
  /// This run's last checkpoint.
  std::optional<Path> last() const;
  /// Of this run's checkpoint after that step.
  Path path_of(int64_t step) const;
  /// Removes this run's earlier checkpoints, except its best, and those that the others lie over.
  void keep_last(int64_t keep) const;

 private:
  Path folder_;
  FileLock lock_;
  int64_t run_ = 1;
};

}  // namespace shardwright
