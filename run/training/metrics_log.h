// The file of `train --metrics`: a line of JSON as each thing happens.
#pragma once

#include <fstream>

#include "run/common.h"

namespace shardwright {

/// Before any long work. `read` are the run's data files.
void check_metrics_file(const Path& path, const std::vector<Path>& read);

class MetricsLog {
 public:
  MetricsLog(const Path& path, bool appends, const Model& model, const std::string& ran_on);

  void add(int64_t step, const Progress& progress);
  void add(int64_t step, const Metrics& metrics);

 private:
  void write(const Json& line);

  Path path_;
  std::ofstream file_;
};

}  // namespace shardwright
