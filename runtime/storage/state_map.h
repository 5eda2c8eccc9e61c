// Where the elements of whole tensors, as weight files hold them, lie in the devices' buffers.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/compilation.h"

namespace shardwright {

/// A slice of a tensor in one device's buffer, where it lies in rows of `width` elements.
struct StatePiece {
  std::string tensor;
  Sizes shape;
  std::vector<Range> slice;
  int64_t width;
  /// Several devices may hold the same elements. Exactly one of them holds the original.
  bool original;

  Packing packing;
  int64_t first_line = 0;
  int64_t first_row = 0;

  int64_t rows() const;
  /// In the buffer.
  int64_t row_offset(int64_t row) const { return first_line * packing.lanes + packing.offset(first_row + row); }

  /// Calls `visit(offset in the tensor, offset in the buffer)` for each row.
  template <typename Visit>
  void for_each_row(Visit visit) const {
    for (int64_t row = 0, count = rows(); row < count; ++row) visit(in_tensor(row * width), row_offset(row));
  }

  /// Of the slice's element with that row-major index.
  int64_t in_tensor(int64_t element) const;
};

/// Calls `visit(buffer, device, pieces)` for every state buffer of every device. The rest of a buffer is padding.
void for_each_buffer(const Compilation& compilation,
                     const std::function<void(int64_t, int64_t, const std::vector<StatePiece>&)>& visit);

/// The pieces in each of one device's buffers.
std::vector<std::vector<StatePiece>> pieces_on(const Compilation& compilation, int64_t device);

}  // namespace shardwright
