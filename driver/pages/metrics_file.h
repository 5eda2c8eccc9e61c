// Reading what `train --metrics` wrote.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "support/files.h"
#include "support/text.h"

namespace shardwright {

/// A value after a step. The samples and seconds count from the run's first line, and on through its resumptions.
struct Reading {
  int64_t step = 0;
  int64_t samples = 0;
  double seconds = 0;
  double value = 0;  ///< NaN where it was not a finite number.
};

struct RecordedRun {
  std::string model;
  Sizes batches;  ///< Each that it has had, like `ran_on`.
  Names ran_on;
  std::vector<Reading> losses;
  std::vector<std::pair<std::string, std::vector<Reading>>> metrics;
  Sizes resumed_after;  ///< Steps.
  int64_t replaced_steps = 0;
  Sizes torn_lines;  ///< They were left out.
};

/// One run, or several where files were joined. The file may still be growing.
///
/// A run that was killed after step 12 and resumed from its checkpoint of step 10 has steps 11 and 12 twice. The later
/// ones replace the earlier, since only those led to its weights.
std::vector<RecordedRun> read_metrics_file(const Path& path);

}  // namespace shardwright
