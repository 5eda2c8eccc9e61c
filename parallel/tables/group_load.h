// What the tables of one group ask of the devices together.
#pragma once

#include <map>
#include <vector>

#include "parallel/plan/layout.h"
#include "parallel/tables/demand.h"
#include "parallel/tables/device_loads.h"

namespace shardwright {

/// Work that is the same on every device. An entry is a piece for each column part of its table.
struct EvenLoad {
  double pieces = 0;   ///< Of one device's samples,
  double ragged = 0;   ///< those of them that are pooled by a scatter,
  double results = 0;  ///< and the pooled ones.
  double uniques = 0;  ///< The most that can be distinct.
  double rows = 0;     ///< Of replicated tables.
  double weights = 0;  ///< Of bags for rows, where those are pooled as a matmul.
  double most = 0;     ///< No owner can be asked for more.
  // Expected where the host sorts the ids, or devices share their memory: a device's ids, and its share of distinct
  // rows.
  double ids = 0;
  double distinct = 0;
  double whole_ids = 0;  ///< In shared memory: `ids`, counted once whatever their column parts.
  double scanned = 0;    ///< The `rows_to_scan` of a table that is scanned.

  void add(const EvenLoad& more, double sign);
};

/// Levels of the fullest device.
struct GroupLoad {
  EvenLoad even;
  /// Expected: under `pool` the entries that an owner gets, and otherwise the distinct rows that one device asks of it.
  double asked = 0;
  /// In order. Under `pool`, the room that an owner needs for one sample.
  std::vector<FusedDemand> fusions;
};

/// What one table adds to its group on some grid.
struct Share {
  const TableDemand* demand;
  EvenLoad even;
  LoadDelta asked;
};

class GroupLoads {
 public:
  struct FusedLoads {
    int64_t tables;
    DeviceLoads entries;
    DeviceLoads results;
  };

  GroupLoads(Exchange exchange, int64_t devices) : pools_(traits_of(exchange).pools_at_owners), asked_(devices) {}

  /// As for a `DeviceLoads`.
  void add(const Share& share, const Placement& placement, int64_t sign);
  void settle(NormOrder norm);

  GroupLoad load() const;
  /// As if every device had the load of this one.
  GroupLoad load_on(int64_t device) const;
  GroupLoad load_with(const Share& share, const Placement& placement) const;

  const DeviceLoads& asked() const { return asked_; }
  const std::map<int64_t, FusedLoads>& fusions() const { return fusions_; }

 private:
  FusedLoads no_loads() const;

  bool pools_;
  NormOrder norm_;
  EvenLoad even_;
  DeviceLoads asked_;
  std::map<int64_t, FusedLoads> fusions_;
};

}  // namespace shardwright
