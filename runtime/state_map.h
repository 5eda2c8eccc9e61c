// Where the elements of whole tensors, as weight files hold them, lie in the devices' buffers.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/compilation.h"

namespace shardwright {

/// A part of a tensor, seen as a matrix, in one device's buffer.
struct StatePiece {
  std::string tensor;
  int64_t tensor_width;
  Range rows;
  Range columns;
  /// Several devices may hold the same elements. Exactly one of them holds the original.
  bool original;

  Packing packing;
  int64_t first_line;
  int64_t first_row;

  /// Calls `visit(offset in the tensor, offset in the buffer)` for each row, which has `columns.size()` elements.
  template <typename Visit>
  void for_each_row(Visit visit) const {
    for (int64_t i = 0; i < rows.size(); ++i) {
      visit((rows.start + i * rows.step) * tensor_width + columns.start,
            first_line * packing.lanes + packing.offset(first_row + i));
    }
  }
};

/// Calls `visit(buffer, device, pieces)` for every state buffer of every device. The rest of a buffer is padding.
void for_each_buffer(const Compilation& compilation,
                     const std::function<void(int64_t, int64_t, const std::vector<StatePiece>&)>& visit);

}  // namespace shardwright
