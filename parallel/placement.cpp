#include "parallel/placement.h"

#include <fmt/format.h>

#include <algorithm>

namespace shardwright {

Placement Placement::grid(int64_t row_parts, int64_t column_parts, Sizes devices, int64_t device_count) {
  Placement placement{.row_parts = row_parts, .column_parts = column_parts, .first_device = devices.front()};
  bool follows_rule = placement.cells() <= device_count;
  for (int64_t cell = 0; cell < placement.cells(); ++cell) {
    follows_rule = follows_rule && devices[cell] == placement.device_of(cell, device_count);
  }
  if (!follows_rule) placement.devices = std::move(devices);
  return placement;
}

std::vector<Cell> cells_on(const Placement& placement, const Sizes& shape, int64_t device, int64_t device_count) {
  const auto cell = [&](int64_t index) {
    const auto first_column = [&](int64_t part) {
      return part * (shape[1] / placement.column_parts) + std::min(part, shape[1] % placement.column_parts);
    };
    const int64_t part = index % placement.column_parts;
    return Cell{index,
                {index / placement.column_parts, shape[0], placement.row_parts},
                {first_column(part), first_column(part + 1)}};
  };
  if (placement.replicated) return {cell(0)};
  std::vector<Cell> cells;
  if (placement.devices.empty()) {
    const int64_t index = (device - placement.first_device + device_count) % device_count;
    if (index < placement.cells()) cells.push_back(cell(index));
  }
  for (int64_t index = 0; index < std::ssize(placement.devices); ++index) {
    if (placement.devices[index] == device) cells.push_back(cell(index));
  }
  return cells;
}

std::string describe(const Placement& placement, int64_t device_count) {
  if (placement.replicated) return "replicated";
  if (placement.cells() == 1) return fmt::format("whole on device {}", placement.first_device);
  std::string parts = fmt::format("{} row x {} column parts", placement.row_parts, placement.column_parts);
  if (placement.column_parts == 1) parts = fmt::format("{} row parts", placement.row_parts);
  if (placement.row_parts == 1) parts = fmt::format("{} column parts", placement.column_parts);
  if (placement.cells() >= device_count || placement.cells() > 8) return parts;
  Sizes devices = first_integers(placement.cells());
  for (int64_t& cell : devices) cell = placement.device_of(cell, device_count);
  return fmt::format("{} on devices {}", parts, fmt::join(devices, ", "));
}

}  // namespace shardwright
