// The ids that a whole batch brings to some tables. Each process reads its own samples, and hears of the others'.
#pragma once

#include "arrays/batch.h"
#include "parallel/plan/placement.h"
#include "shardwright/runtime.h"

namespace shardwright {

class BatchIds {
 public:
  /// `columns` are sorted. `own` are the rows of the batch that this process's devices have.
  void read(const Batch& batch, const std::vector<TableIds>& columns, Range own, Runtime& runtime);

  /// All of one table's, with -1 for padding. They may be changed in place.
  std::span<int64_t> of(int64_t table);
  /// This process's samples, as [`own` rows, all columns side by side], filled up with -1.
  void write_own(std::vector<std::int32_t>& to) const;

 private:
  struct Run {
    int64_t table;
    int64_t width;
    int64_t start;
  };

  Sizes ids_;  ///< Column after column, each with all its samples.
  std::vector<Run> runs_;
  int64_t samples_ = 0;
  Range own_;
};

}  // namespace shardwright
