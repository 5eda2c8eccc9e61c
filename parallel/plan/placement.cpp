#include "parallel/plan/placement.h"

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

Sizes Placement::all_devices(int64_t device_count) const {
  Sizes all = first_integers(replicated() ? device_count : cells());
  for (int64_t& cell : all) cell = device_of(cell, device_count);
  return all;
}

Range column_part(int64_t width, int64_t parts, int64_t part) {
  const auto first_column = [&](int64_t number) { return number * (width / parts) + std::min(number, width % parts); };
  return {first_column(part), first_column(part + 1)};
}

std::vector<Cell> cells_on(const Placement& placement, const Sizes& shape, int64_t device, int64_t device_count) {
  const auto cell = [&](int64_t index) {
    return Cell{index,
                {index / placement.column_parts, shape[0], placement.row_parts},
                column_part(shape[1], placement.column_parts, index % placement.column_parts)};
  };
  if (placement.replicated()) return {cell(0)};
  std::vector<Cell> cells;
  if (placement.devices.empty()) {
    const int64_t first = (device - placement.first_device + device_count) % device_count * placement.cores;
    for (int64_t index = first; index < std::min(first + placement.cores, placement.cells()); ++index)
      cells.push_back(cell(index));
  }
  for (int64_t index = 0; index < std::ssize(placement.devices); ++index) {
    if (placement.devices[index] == device) cells.push_back(cell(index));
  }
  return cells;
}

std::string describe(const Placement& placement, int64_t device_count) {
  if (placement.replicated()) return "replicated";
  if (const Trial* trial = traits_of(placement.exchange).trial)
    return fmt::format("{} row parts, {} ({})", placement.row_parts, trial->word(), trial->caveat);
  std::string parts = fmt::format("{} row x {} column parts", placement.row_parts, placement.column_parts);
  if (placement.column_parts == 1) parts = fmt::format("{} row parts", placement.row_parts);
  if (placement.row_parts == 1) parts = fmt::format("{} column parts", placement.column_parts);
  if (placement.cells() == 1) {
    parts = fmt::format("whole on device {}", placement.first_device);
  } else if (placement.cells() != device_count && placement.cells() <= 8) {
    parts += fmt::format(" on devices {}", fmt::join(placement.all_devices(device_count), " "));
  }
  return parts + ", " + to_string(placement.exchange);
}

}  // namespace shardwright
