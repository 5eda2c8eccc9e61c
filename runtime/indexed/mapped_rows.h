// The rows of a table in host memory that only predicts, where they lie in a weight file.
#pragma once

#include <span>

#include "support/integers.h"

namespace shardwright {

/// A keyed table's rows go by the rank of their keys.
class MappedRows {
 public:
  virtual ~MappedRows() = default;

  /// It never fails, and threads may call it at once.
  virtual void read(int64_t row, std::span<float> to) const = 0;
  /// Of the rows that are stored, which ascend. Any others have their initial values.
  virtual int64_t count() const = 0;
  virtual int64_t row_at(int64_t position) const = 0;
};

}  // namespace shardwright
