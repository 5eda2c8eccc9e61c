// What a user has fixed about a table's placement, as it is written. strategies/ gives it meaning.
#pragma once

#include <optional>

#include "graph/exchange.h"

namespace shardwright {

enum class PinKind { Auto, Replicated, Table, Row, Column, Grid };

struct Pin {
  PinKind kind = PinKind::Auto;
  // For `Grid`. What is absent is searched.
  std::optional<int64_t> row_parts;
  std::optional<int64_t> column_parts;
  Sizes devices;
  std::optional<Exchange> exchange;

  bool operator==(const Pin&) const = default;
};

inline constexpr int64_t kMostDevices = 16384;

/// Shardwright's words first, and then those of MindSpore and TorchRec.
const Choices<PinKind>& pin_words();

Pin read_pin(const Field& field);

}  // namespace shardwright
