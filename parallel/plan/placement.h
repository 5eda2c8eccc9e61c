// Where a table's elements are: a grid of cells on devices, or a copy on every device.
#pragma once

#include <string>
#include <vector>

#include "graph/pin.h"
#include "parallel/plan/exchange_traits.h"

namespace shardwright {

/// start, start + step, ... below stop.
struct Range {
  int64_t start = 0;
  int64_t stop = 0;
  int64_t step = 1;

  int64_t size() const { return ceil_div(stop - start, step); }
  bool operator==(const Range&) const = default;
};

/// Row part p of R holds the rows p::R, and earlier column parts take the remainder. Cells are numbered row part major.
struct Placement {
  int64_t row_parts = 1;
  int64_t column_parts = 1;
  /// The rule: cell c is on device (first_device + c) mod N. It holds unless `devices` lists one for each cell.
  int64_t first_device = 0;
  Sizes devices = {};
  Exchange exchange = Exchange::Fetch;
  /// Where each core of a device has a cell of its own, the rule gives a device that many in a row.
  int64_t cores = 1;

  /// Keeps `devices` as a rule where it follows one.
  static Placement grid(int64_t row_parts, int64_t column_parts, Sizes devices, int64_t device_count);

  bool replicated() const { return traits_of(exchange).replicates; }
  bool is_even() const { return traits_of(exchange).is_even; }
  bool pools() const { return traits_of(exchange).pools_at_owners; }
  int64_t cells() const { return row_parts * column_parts; }
  int64_t device_of(int64_t cell, int64_t device_count) const {
    return devices.empty() ? (first_device + cell / cores) % device_count : devices[cell];
  }
  /// The device of each cell, or all where it is replicated.
  Sizes all_devices(int64_t device_count) const;
  /// Whether every device has exactly one cell, by the rule.
  bool spans(int64_t device_count) const { return replicated() || (devices.empty() && cells() == device_count); }
  auto operator<=>(const Placement&) const = default;
};

struct Cell {
  int64_t index;
  Range rows;
  Range columns;
};

Range column_part(int64_t width, int64_t parts, int64_t part);

/// What `device` holds of a table of that `shape`.
std::vector<Cell> cells_on(const Placement& placement, const Sizes& shape, int64_t device, int64_t device_count);

/// "replicated", "whole on device 3, pool", "8 row parts, fetch", "2 row x 4 column parts, fetch".
std::string describe(const Placement& placement, int64_t device_count);

}  // namespace shardwright
