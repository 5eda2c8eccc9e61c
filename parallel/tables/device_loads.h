// An amount on each device. Devices wait for each other, so what counts is the level of the fullest.
#pragma once

#include <vector>

#include "parallel/plan/placement.h"

namespace shardwright {

/// What a table puts on the device of each of its cells, or on every device where its placement is even.
struct LoadDelta {
  double each = 0;
  double first = 0;  ///< More on the cells of the first row part, which has the commonest id.
};

/// How a level is read: as the mean of order 2^`squarings`, or else as the maximum.
///
/// A mean of high order is near the maximum, but still falls when the second fullest device is relieved. A search
/// needs that to get off plateaus.
struct NormOrder {
  std::optional<int> squarings;
};

class DeviceLoads {
 public:
  explicit DeviceLoads(int64_t devices) : amounts_(devices) {}

  /// `sign` is 1, or -1 to take it away again. `settle` must follow before a level is read.
  void add(const Placement& placement, LoadDelta delta, double sign);
  void settle(NormOrder norm);

  const std::vector<double>& amounts() const { return amounts_; }
  double level() const { return level_; }
  double peak() const { return peak_; }

  /// The same if that were added. Cells that share a device are taken one at a time.
  double peak_with(const Placement& placement, LoadDelta delta) const;
  double level_with(const Placement& placement, LoadDelta delta) const;

 private:
  double raised(double ratio) const;
  double mean(double peak, double sum) const;

  std::vector<double> amounts_;
  NormOrder norm_;
  double peak_ = 0;
  double sum_ = 0;  ///< Of the powers of amount / peak.
  double level_ = 0;
};

}  // namespace shardwright
