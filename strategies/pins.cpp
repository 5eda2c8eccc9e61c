#include "strategies/pins.h"

#include <algorithm>

namespace shardwright {
namespace {

/// `most`, and the powers of two below it.
Sizes part_counts(std::optional<int64_t> pinned, int64_t most) {
  if (pinned) return {*pinned};
  Sizes counts;
  for (int64_t count = 1; count < most; count *= 2) counts.push_back(count);
  if (most > 0) counts.push_back(most);
  return counts;
}

std::vector<Grid> open_grids(const Table& table, const Pin& pin, int64_t devices) {
  std::vector<Grid> grids;
  for (const int64_t columns :
       part_counts(pin.column_parts, std::min(table.width(), devices / pin.row_parts.value_or(1)))) {
    const int64_t most = std::min(table.rows(), devices / columns);
    Sizes rows = part_counts(pin.row_parts, most);
    // One device fewer gets round a device that a pinned table fills.
    if (!pin.row_parts && most > 3) rows.insert(rows.end() - 1, most - 1);
    for (auto count = rows.rbegin(); count != rows.rend(); ++count) {
      if (*count * columns <= devices) grids.push_back({*count, columns});
    }
  }
  return grids;
}

std::vector<Grid> grids_of_listed_devices(const Table& table, const Pin& pin) {
  std::vector<Grid> grids;
  const int64_t cells = std::ssize(pin.devices);
  for (int64_t columns = 1; columns <= std::min(cells, table.width()); ++columns) {
    const int64_t rows = cells / columns;
    if (rows * columns == cells && rows <= table.rows() && pin.row_parts.value_or(rows) == rows &&
        pin.column_parts.value_or(columns) == columns) {
      grids.push_back({rows, columns});
    }
  }
  return grids;
}

Candidates grid_candidates(const Table& table, const Pin& pin, const Cluster& cluster, const std::string& place) {
  const int64_t devices = cluster.devices();
  if (pin.row_parts > table.rows()) {
    bad_input(place, "row_parts is {}, and the table has {}; choose at most that many", *pin.row_parts,
              counted(table.rows(), "row"));
  }
  if (pin.column_parts > table.width()) {
    bad_input(place, "column_parts is {}, and the table has {}; choose at most that many", *pin.column_parts,
              counted(table.width(), "column"));
  }
  for (const int64_t device : pin.devices) {
    if (device >= devices)
      bad_input(place, "devices names device {}, and {} has devices 0 to {}; choose among those", device,
                cluster.name(), devices - 1);
  }
  Candidates candidates{
      .grids = pin.devices.empty() ? open_grids(table, pin, devices) : grids_of_listed_devices(table, pin),
      .devices = pin.devices};
  if (!candidates.grids.empty()) return candidates;
  if (pin.devices.empty()) {
    bad_input(place,
              "the grid has {} cells, and {} has {}; choose fewer parts, or list a device for each cell in \"devices\"",
              pin.row_parts.value_or(1) * pin.column_parts.value_or(1), cluster.name(), counted(devices, "device"));
  }
  const auto shown = [](std::optional<int64_t> parts) { return parts ? std::to_string(*parts) : "any"; };
  bad_input(place,
            "devices lists {}, and no grid of {} x {} parts of this {} table has that many cells; list row_parts x "
            "column_parts devices",
            counted(std::ssize(pin.devices), "device"), shown(pin.row_parts), shown(pin.column_parts),
            format_shape(table.shape));
}

}  // namespace

Candidates find_candidates(const Table& table, const Pin& pin, const Cluster& cluster, const std::string& place) {
  const int64_t devices = cluster.devices();
  switch (pin.kind) {
    case PinKind::Auto:
      return {true, open_grids(table, pin, devices)};
    case PinKind::Replicated:
      return {true};
    case PinKind::Table:
      return {false, {{1, 1}}};
    case PinKind::Row:
      return {false, {{std::min(table.rows(), devices), 1}}};
    case PinKind::Column:
      return {false, {{1, std::min(table.width(), devices)}}};
    case PinKind::Grid:
      break;
  }
  return grid_candidates(table, pin, cluster, place);
}

}  // namespace shardwright
