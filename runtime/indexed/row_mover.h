// Moving rows of indexed tables between records on the host and this process's devices.
#pragma once

#include "runtime/indexed/row_record.h"

namespace shardwright {

class DeviceSession;

struct Transfer {
  int64_t row;  ///< On the devices.
  std::byte* record;
  int64_t id;  ///< What bfloat16's rounding follows.
};

struct TableMoves {
  int64_t table;
  const RowRecord* format;
  std::vector<Transfer> out = {};
  std::vector<Transfer> in = {};
};

/// It moves only the pieces of a row that this process's devices have. All processes call it together.
class RowMover {
 public:
  virtual ~RowMover() = default;

  /// Behind the programs that have been launched, and all that go out before any that come in. The records of those
  /// that come in have been read when it returns.
  virtual void move(const std::vector<TableMoves>& moves) = 0;
  /// Those of the rows that go out are filled when this returns.
  virtual void settle() {}
};

/// CPU devices' memory is copied to and from directly. Any others run `swap_out` and `swap_in`.
std::unique_ptr<RowMover> make_mover(DeviceSession& session);

}  // namespace shardwright
