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
  std::string backend;   ///< "cpu", "tpu", or empty where the user must name a plugin.
  std::string topology;  ///< The chip's name for Google's TPU compiler.
  int64_t devices_per_chip = 1;
  bool shared_host = false;
  bool shared_memory = false;  ///< CPU devices in one process: they read each other's tables, and are priced so.

  int64_t memory_bytes = 0;
  double memory_bandwidth = 0;
  double bfloat16_flops = 0;
  double float32_flops = 0;

  Network network = Network::Switch;
  int64_t axes = 1;
  int64_t wraparound = 1;    ///< A torus closes only where every axis is a multiple of this. Otherwise it is a mesh.
  int64_t most_devices = 0;  ///< In the largest slice that can be had.
  double link_bandwidth = 0;
  int64_t host_devices = 0;  ///< Larger clusters also use the links between hosts.
  double host_bandwidth = 0;
  double collective_seconds = 0;

  double gather_row_seconds = 0;
  double scatter_row_seconds = 0;
  double sort_key_seconds = 0;
  double kernel_entry_seconds = 0;  ///< These two are for `shared_memory`.
  double row_bandwidth = 0;
  int64_t sparsecores = 0;
  double sparsecore_row_seconds = 0;

  /// Arrays are stored in tiles of `sublanes` × `lanes`, and tables in lines of `lanes`.
  int64_t lanes = 1;
  int64_t sublanes = 1;
  int64_t round_bytes = 0;  ///< The most rows, in bytes, that a device sends in one round of an exchange.

  Refusals refuses;

  std::string own_profile;  ///< The JSON of a user's profile; empty for a built-in one.

  bool is_cpu() const { return backend == "cpu"; }
  Dialect dialect() const { return {is_cpu() && !refuses.any(), refuses}; }
  /// The gathers that one row takes.
  int64_t lines_of_a_row(int64_t width) const { return dialect().for_cpu ? 1 : ceil_div(width, lanes); }
  /// The most rows, in bytes, that pooling holds at once.
  int64_t block_bytes() const { return round_bytes / 16; }
};

struct Cluster {
  Chip chip;
  Sizes shape;  ///< In chips.
  std::optional<int64_t> memory_override;
  std::set<Exchange> requested;  ///< Of the exchanges that a plan uses only on request.

  int64_t devices() const { return product(shape) * chip.devices_per_chip; }
  /// What one device may use.
  int64_t memory_bytes() const;
  std::string shape_name() const;  ///< "2x4"
  std::string name() const { return chip.name + ":" + shape_name(); }
};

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
int64_t parse_bytes(const std::string& text, const std::string& place);

}  // namespace shardwright
