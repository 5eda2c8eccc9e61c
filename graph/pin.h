// A pin: what a user has fixed about a table's placement, such as "row" or {"column_parts": 4}, as it is written.
// strategies/pins.h works out what it leaves to the search.
#pragma once

#include <optional>

#include "graph/exchange.h"

namespace shardwright {

enum class PinKind { Auto, Replicated, Table, Row, Column, Grid };

enum class StorageKind { Device, Host };

inline Choices<StorageKind> storage_kinds() { return {{"device", StorageKind::Device}, {"host", StorageKind::Host}}; }

struct Pin {
  PinKind kind = PinKind::Auto;
  // For `Grid`. What is absent is searched.
  std::optional<int64_t> row_parts;
  std::optional<int64_t> column_parts;
  Sizes devices;
  std::optional<Exchange> exchange;
  // For any kind. On the host, the rest of the pin is for the table's cache.
  std::optional<StorageKind> storage;
  std::optional<int64_t> cache_rows;

  bool is_open() const { return *this == Pin{}; }
  bool operator==(const Pin&) const = default;
};

inline constexpr int64_t kMostDevices = 16384;

Pin read_pin(const Field& field);

}  // namespace shardwright
