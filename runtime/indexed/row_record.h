// A row with its slots as one run of bytes, which is how it lies in host memory and how it travels.
#pragma once

#include "kernels/initial_rows.h"
#include "runtime/storage/storage.h"

namespace shardwright {

class RowRecord {
 public:
  /// One of the table's `state_tensors`.
  struct Part {
    int64_t offset;
    int64_t width;
    int64_t element_bytes;
  };

  RowRecord(const Model& model, const Table& table);

  int64_t bytes() const { return bytes_; }
  const std::vector<Part>& parts() const { return parts_; }
  RowElements elements(std::byte* record, size_t tensor) const {
    return {record + parts_[tensor].offset, parts_[tensor].element_bytes < 4};
  }
  /// Gives it the initial values of that row, or of that key, from `first_part` on. For the key -1, those are the
  /// unknown row's.
  void initialize(int64_t id, std::byte* record, size_t first_part = 0) const;

  std::vector<InitialRows> initial;  ///< For each part. Loaded weights may bring their own.

 private:
  std::vector<Part> parts_;
  int64_t bytes_ = 0;
};

}  // namespace shardwright
