// The devices that a plan is for: a chip's profile, and how many there are in what shape.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "graph/exchange.h"
#include "parallel/target/dialect.h"
#include "support/json_field.h"

namespace shardwright {

inline constexpr int64_t kChipFormat = 1;

enum class Network { Torus, Switch };

/// Figures are for one device, or for all together where they share a host. Rates are per second.
struct Chip {
  std::string name;
  Names aliases;
  std::string backend;   ///< "cpu", "tpu", "cuda", or empty where the user must name a plugin.
  std::string topology;  ///< The chip's name for a compiler that works without one.
  int64_t devices_per_chip = 1;
  bool shared_host = false;
  bool shared_memory = false;  ///< CPU devices in one process: they read each other's tables, and are priced so.

  int64_t memory_bytes = 0;
  double memory_bandwidth = 0;
  double bfloat16_flops = 0;
  double tensorfloat32_flops = 0;
  double float32_flops = 0;
  double launch_seconds = 0;

  Network network = Network::Switch;
  int64_t axes = 1;
  int64_t wraparound = 1;    ///< A torus closes only where every axis is a multiple of this. Otherwise it is a mesh.
  int64_t most_devices = 0;  ///< In the largest slice that can be had.
  double link_bandwidth = 0;
  int64_t host_devices = 0;  ///< Larger clusters also use the links between hosts.
  double host_bandwidth = 0;
  int64_t devices_per_host = 0;    ///< Those that share a host's memory.
  int64_t host_memory_bytes = 0;   ///< What tables may use of that.
  double host_link_bandwidth = 0;  ///< Between a device and its host's memory.
  double collective_seconds = 0;
  double overlap = 0;  ///< Of the time for which collectives could run beside other work, the share for which they do.

  double gather_row_seconds = 0;
  double scatter_row_seconds = 0;
  double sort_key_seconds = 0;
  double kernel_entry_seconds = 0;  ///< These two are for `shared_memory`.
  double row_bandwidth = 0;
  int64_t sparsecores = 0;
  double sparsecore_row_seconds = 0;
  double host_id_seconds = 0;  ///< To prepare and upload one of a device's ids for SparseCore.

  /// Arrays are stored in tiles of `sublanes` × `lanes`, and tables in lines of `lanes`.
  int64_t lanes = 1;
  int64_t sublanes = 1;
  int64_t round_bytes = 0;  ///< The most rows, in bytes, that a device sends in one round of an exchange.

  Refusals refuses;

  std::string own_profile;  ///< The JSON of a user's profile; empty for a built-in one.

  bool is_cpu() const { return backend == "cpu"; }
  bool is_gpu() const { return backend == "cuda"; }
  Dialect dialect() const { return {is_cpu() && !refuses.any(), refuses, false, is_gpu() && !refuses.any()}; }
  /// The gathers that one row takes.
  int64_t lines_of_a_row(int64_t width) const { return dialect().addresses_rows() ? 1 : ceil_div(width, lanes); }
  /// The most rows, in bytes, that pooling holds at once. Small blocks suit a cache, but would leave a GPU idle.
  int64_t block_bytes() const { return is_gpu() ? round_bytes : round_bytes / 16; }
};

/// A device's number has digits. Each counts `size` places along an axis of the slice, which are `step` chips apart.
struct DeviceDigit {
  size_t axis;
  int64_t size;
  int64_t step;
};

struct Cluster {
  Chip chip;
  Sizes shape;  ///< In chips.
  std::optional<int64_t> memory_override;
  std::set<Exchange> requested;  ///< Of the exchanges that a plan uses only on request.
  std::optional<int64_t> host_memory_override = {};

  int64_t devices() const { return product(shape) * chip.devices_per_chip; }
  /// Those of a chip's number, from the least significant on. TPUs go host by host, each a square of four chips, with
  /// the first axis fastest. Other chips are numbered row-major.
  std::vector<DeviceDigit> digits() const;
  /// Where a chip lies in the slice.
  Sizes coordinates(int64_t chip_number) const;
  /// What one device may use.
  int64_t memory_bytes() const;
  int64_t hosts() const { return ceil_div(devices(), chip.devices_per_host); }
  /// What tables may use of one host. A slice that is smaller than a host has its share.
  int64_t host_memory_bytes() const;
  /// The same chips in another number.
  Cluster resized(int64_t devices) const;
  std::string shape_name() const;  ///< "2x4"
  std::string name() const { return chip.name + ":" + shape_name(); }
};

/// Sorted by this, the devices of any TPU slice are in the order of their `digits`.
Sizes place_in_slice(Sizes coordinates, int64_t core);

/// `CHIP:SHAPE`, `CHIP:COUNT`, `FILE.json:SHAPE`, or `FILE.json` where the file has a `shape`.
Cluster parse_cluster(const std::string& text, const std::string& place);
Cluster make_cluster(Chip chip, const std::string& shape, const std::string& place);
Chip built_in_chip(const std::string& name, const std::string& place);
std::vector<Chip> built_in_chips();

/// By a built-in name, or by the path of a profile.
Chip find_chip(const std::string& name, const std::string& place);

/// Reads a user's profile. Its `base` names a built-in one, which gives the keys that it leaves out.
Chip read_own_chip(const Field& profile);

/// "40GiB", "1.5 GB" or a plain number of bytes.
int64_t parse_bytes(const std::string& text, const std::string& place, int64_t least = 1);

}  // namespace shardwright
