// The ids that the host can read from a batch, before any program runs.
#pragma once

#include <optional>

#include "graph/model.h"

namespace shardwright {

/// The input that a node is, if the host has its values as they are: it may be reshaped, or widened to int64.
std::optional<int64_t> host_input(const Model& model, NodeId id);

/// An input whose entries a table looks up. Several lookups may read the same.
struct TableIds {
  int64_t table;
  int64_t input;
  /// Of a keyed table: the input with their weights. An entry whose weight is 0 is padding, and no sighting of its key.
  std::optional<int64_t> weights;
  /// Of a keyed table's sequences, of so many entries: only the first `most` that are not padding are seen.
  int64_t length = 0, most = 0;

  auto operator<=>(const TableIds&) const = default;
};

/// Nothing if the model computes them.
std::optional<TableIds> host_ids(const Model& model, const Node& lookup);
/// Those of the lookups among `nodes`, distinct and sorted.
std::vector<TableIds> host_ids(const Model& model, const std::vector<NodeId>& nodes);

/// For each table, the most ids that a batch can bring it, whichever of the model's nodes are computed.
Sizes most_ids_of_a_batch(const Model& model);

/// For each table, why the host cannot tell which of its rows a step reads and changes, or nothing if it can.
Names why_hidden_from_host(const Model& model);

}  // namespace shardwright
