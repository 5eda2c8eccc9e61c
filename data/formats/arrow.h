// Arrow's results as our errors.
#pragma once

#include <arrow/memory_pool.h>
#include <arrow/result.h>

#include "support/fail.h"

namespace shardwright {

/// Arrow's default keeps freed memory for a while, so a long file would seem to need more than a short one.
inline arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

/// Calling it with a status or a result fails, or gives the value.
struct ArrowChecker {
  std::string place;
  bool writes = false;

  void operator()(const arrow::Status& status) const {
    if (status.ok()) return;
    if (writes)
      fail(ErrorKind::WriteFailed, place, "cannot write it: {}; choose another place or format, or make room",
           status.message());
    bad_input(place, "cannot read it: {}; if it is damaged or truncated, copy or write it again", status.message());
  }

  template <typename T>
  T operator()(arrow::Result<T> result) const {
    (*this)(result.status());
    return std::move(result).MoveValueUnsafe();
  }
};

}  // namespace shardwright
