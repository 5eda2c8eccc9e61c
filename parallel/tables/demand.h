// What a step asks of each table, wherever it is placed.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "graph/analysis/host_ids.h"
#include "parallel/plan/first_layer.h"

namespace shardwright {

/// It is 1 for a lookup that does not pool.
int64_t bag_length(const Graph& graph, const Node& lookup);

/// A fusion: lookups that are alike enough to share one `pool` exchange, if their tables are in one group.
struct FusedLookups {
  /// One more than that of any lookup that it depends on. All of a stage's lookups go together, under any exchange.
  int64_t stage = 0;
  bool takes_max = false;
  bool clips = false;     ///< It has `max_norm`.
  bool weighted = false;  ///< By weights, or by the divisor of a mean.
  int64_t units = 0;      ///< Of the first layer, where its results stay at the owners.
  std::optional<Quantization> quantization = {};
  /// A lookup whose weights are learned goes alone, because its gradient may be needed before the others'.
  std::optional<NodeId> learner;
  bool touches = true;  ///< As in `attributes::Lookup`.

  /// Whether the gradient of an entry depends on its row, so that the owner keeps all the rows that it read.
  bool keeps_rows() const { return takes_max || clips || learner; }
  auto operator<=>(const FusedLookups&) const = default;
};

struct LookupFusions {
  std::vector<FusedLookups> all;  ///< Sorted.
  NodeMap<int64_t> of;            ///< For a lookup, its fusion.
  NodeMap<int64_t> stages;        ///< For any node, the last stage that it depends on.

  bool any_at_owners() const {
    return std::ranges::any_of(all, [](const FusedLookups& fusion) { return fusion.units > 0; });
  }
};

LookupFusions fuse_lookups(const Graph& graph, const std::vector<NodeId>& nodes,
                           const std::optional<FirstLayer>& at_owners);

/// The entries and results of one sample in one fusion.
struct FusedDemand {
  int64_t number;  ///< Among `LookupFusions::all`.
  double entries = 0;
  double results = 0;

  auto operator<=>(const FusedDemand&) const = default;
};

/// Of the lookups that are pooled as a matmul where their table's gradient is dense.
struct TinyDemand {
  double rows = 0;  ///< With padding, and once for each lookup.
  // Of one sample.
  double entries = 0;
  double others_ragged = 0;  ///< `TableDemand::ragged`, once these have stacks of their own.
  double weights = 0;        ///< One for each bag and row.

  auto operator<=>(const TinyDemand&) const = default;
};

/// One node that reads the table whole. All but `k` are of one sample.
struct ScanDemand {
  double queries;
  double expected;  ///< The queries that are no padding.
  double left_out;  ///< For each query.
  double k;         ///< 0 for a softmax.

  auto operator<=>(const ScanDemand&) const = default;
};

struct TableDemand {
  std::vector<FusedDemand> fusions;
  // Of one sample.
  double entries = 0;
  double results = 0;
  double ragged = 0;    ///< The entries whose bags differ in length, or whose places are data.
  double expected = 0;  ///< The entries that are not padding.

  double distinct = 0;      ///< Expected, among the ids of one device.
  double all_distinct = 0;  ///< And among those of the whole batch.
  double hottest = 0;       ///< The share of the commonest id.
  double zipf = 0;
  TinyDemand tiny;
  std::vector<ScanDemand> scans;

  auto operator<=>(const TableDemand&) const = default;
};

std::vector<TableDemand> find_demand(const Model& model, const Step& step, const LookupFusions& fusions,
                                     const Chip& chip, int64_t local_batch);

/// Ids of about the same rank are about as likely, so they are summed in bands that grow geometrically.
struct IdBand {
  double ids;
  double share;  ///< Of the draws, for each of them.
};

/// From the commonest on, where id k has a weight of (k + 1)^-zipf.
std::vector<IdBand> id_bands(int64_t rows, double zipf);

/// The expected number of distinct ids among `draws` from those.
double expected_distinct(double draws, int64_t rows, double zipf);

/// What a table's lookups, in any program, do that some exchange cannot.
struct TableLimits {
  bool takes_max = false;
  bool clips = false;
  bool is_measured = false;   ///< For `clip_norm`.
  bool computes_ids = false;  ///< Or weights or fields: one of them is no `host_input`.

  auto operator<=>(const TableLimits&) const = default;
};

std::vector<TableLimits> find_table_limits(const Model& model);

}  // namespace shardwright
