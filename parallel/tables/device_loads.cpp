#include "parallel/tables/device_loads.h"

#include <algorithm>
#include <cmath>

namespace shardwright {
namespace {

/// Smaller ratios vanish beside 1, and their powers would be slow subnormal numbers.
constexpr double kNegligible = 1e-4;

template <typename Visit>
void for_each_cell(const Placement& placement, LoadDelta delta, int64_t devices, Visit visit) {
  const int64_t cells = placement.is_even() ? devices : placement.cells();
  int64_t device = placement.first_device;
  for (int64_t cell = 0; cell < cells; ++cell) {
    visit(placement.devices.empty() ? device : placement.devices[cell],
          delta.each + (cell < placement.column_parts ? delta.first : 0));
    if (++device == devices) device = 0;
  }
}

}  // namespace

void DeviceLoads::add(const Placement& placement, LoadDelta delta, double sign) {
  for_each_cell(placement, delta, std::ssize(amounts_), [&](int64_t device, double amount) {
    amounts_[device] = std::max(0.0, amounts_[device] + sign * amount);
  });
}

double DeviceLoads::raised(double ratio) const {
  if (ratio < kNegligible) return 0;
  for (int i = 0; i < *norm_.squarings; ++i) ratio *= ratio;
  return ratio;
}

double DeviceLoads::mean(double peak, double sum) const {
  double ratio = std::max(sum, 0.0) / static_cast<double>(amounts_.size());
  for (int i = 0; i < *norm_.squarings; ++i) ratio = std::sqrt(ratio);
  return peak * ratio;
}

void DeviceLoads::settle(NormOrder norm) {
  norm_ = norm;
  level_ = peak_ = *std::max_element(amounts_.begin(), amounts_.end());
  sum_ = 0;
  if (!norm.squarings || peak_ == 0) return;
  const double scale = 1 / peak_;
  for (const double amount : amounts_) sum_ += raised(amount * scale);
  level_ = mean(peak_, sum_);
}

double DeviceLoads::peak_with(const Placement& placement, LoadDelta delta) const {
  double peak = peak_;
  for_each_cell(placement, delta, std::ssize(amounts_),
                [&](int64_t device, double amount) { peak = std::max(peak, amounts_[device] + amount); });
  return peak;
}

double DeviceLoads::level_with(const Placement& placement, LoadDelta delta) const {
  const int64_t devices = std::ssize(amounts_);
  const double peak = peak_with(placement, delta);
  if (!norm_.squarings || peak == 0) return peak;
  const double scale = 1 / peak;
  double sum = sum_ * raised(peak_ * scale);
  for_each_cell(placement, delta, devices, [&](int64_t device, double amount) {
    sum += raised((amounts_[device] + amount) * scale) - raised(amounts_[device] * scale);
  });
  return mean(peak, sum);
}

}  // namespace shardwright
