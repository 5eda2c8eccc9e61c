// Memory for what grows with the ids that a run has seen. None of it ever moves, so growing never makes a step wait.
#pragma once

#include <memory>

#include "support/integers.h"

namespace shardwright {

inline constexpr int64_t kLargePage = 2 << 20;

using Pages = std::shared_ptr<std::byte>;

/// Zeros, which take no memory until they are written. They lie in large pages if they fill one.
Pages map_pages(int64_t bytes);

/// Records of one size, which start as zeros. A copy shares them, and is not disturbed when the original grows.
class Records {
 public:
  /// There will never be more than `most`.
  Records(int64_t record_bytes, int64_t most);

  /// Makes the records below `count` exist.
  void extend(int64_t count) {
    while (std::ssize(blocks_) << shift_ < count) blocks_.push_back(map_pages(record_bytes_ << shift_));
  }
  std::byte* operator[](int64_t number) const {
    return blocks_[number >> shift_].get() + (number & ((int64_t{1} << shift_) - 1)) * record_bytes_;
  }
  template <typename T>
  T& as(int64_t number) const {
    return *reinterpret_cast<T*>((*this)[number]);
  }

 private:
  int64_t record_bytes_;
  int shift_;
  std::vector<Pages> blocks_;
};

/// Refuses to take memory that the machine lacks, while there is still enough to save.
class MemoryGuard {
 public:
  /// Before taking up to that much. It is a `NoFit` error if too little would be left.
  void require(int64_t bytes) {
    if (bytes > allowance_) renew(bytes);
    allowance_ -= bytes;
  }

 private:
  void renew(int64_t bytes);

  int64_t allowance_ = 0;  ///< What may be taken before the system is asked again.
};

}  // namespace shardwright
