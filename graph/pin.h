// What a user has fixed about a table's placement, as it is written. strategies/ gives it meaning.
#pragma once

#include <optional>

#include "support/json_field.h"

namespace shardwright {

enum class PinKind { Auto, Replicated, Table, Row, Column, Grid };

/// How a sharded table's rows reach the samples, and its gradients the rows. The `All` ones serve replicated tables.
enum class Exchange {
  Fetch,       ///< Distinct ids go to their owners, and rows come back.
  Pool,        ///< All ids go to the table's owners, and pooled results come back.
  AllGather,   ///< Every copy receives every device's (ids, rows).
  AllReduce,   ///< The gradient is made dense and summed.
  SparseCore,  ///< The host sorts the ids, and a TPU's SparseCores do the rest.
};

std::string_view to_string(Exchange exchange);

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
