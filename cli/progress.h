// Showing how training goes, on standard error.
#pragma once

#include "shardwright/run.h"

namespace shardwright::cli {

/// One line that is redrawn on a terminal. Elsewhere, a line for each tenth of the run, and at least one a minute.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { end_line(); }

  void show(const Progress& progress);
  /// Before anything else is printed.
  void end_line();

 private:
  bool is_terminal_;
  bool is_drawn_ = false;
  Progress shown_;
  double losses_ = 0;  ///< The sum, since it was last shown.
  double steps_ = 0;
};

}  // namespace shardwright::cli
