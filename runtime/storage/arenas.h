// The storage of what is on the devices: tables in the layout's arenas, and a buffer for each dense tensor. An indexed
// table has the rows that the programs see.
#pragma once

#include "codegen/compilation.h"
#include "runtime/storage/storage.h"
#include "shardwright/runtime.h"

namespace shardwright {

/// A slice of a tensor in one device's buffer, where it lies in rows of `width` elements.
struct StatePiece : Extent {
  int64_t width;
  Packing packing;
  int64_t first_line = 0;
  int64_t first_row = 0;

  /// Calls `visit(index in the window, offset in the buffer, count)` for the elements that it has of a window.
  template <typename Visit>
  void for_each_run_of(const Box& window, Visit visit) const {
    for_each_run(window, box, [&](int64_t in_window, int64_t own, int64_t count) {
      for (int64_t done = 0, row = own / width; done < count; done += width, ++row)
        visit(in_window + done, first_line * packing.lanes + packing.offset(first_row + row) + own % width,
              std::min(count, width));
    });
  }
};

/// The pieces in each of one device's buffers. The rest of a buffer is padding.
std::vector<std::vector<StatePiece>> pieces_on(const Compilation& compilation, int64_t device);

/// `state` has each buffer of the layout on these `devices`, or null where it is not made yet. It must outlive the
/// result. `in_place` is for a runtime that `is_on_host`.
std::unique_ptr<Storage> open_arenas(const Compilation& compilation, Runtime& runtime, Range devices,
                                     std::vector<Runtime::Handles>& state, bool in_place);

}  // namespace shardwright
