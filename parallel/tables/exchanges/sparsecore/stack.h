// Tables that SparseCore takes as one, and the buffers through which the host tells it a batch's ids.
//
// With G cores in all, id i of a table is row i div G of the core (i + the table's first core) mod G. A device's
// samples are cut into a run for each of its cores. What one core asks of one owner in one minibatch is a partition.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "graph/graph.h"
#include "parallel/ir/program.h"

namespace shardwright {

inline constexpr std::string_view kSparseCoreCaveat = "not yet run on hardware";
/// Of its tables and slots, in XLA's notation.
inline constexpr std::string_view kSparseCoreLayout = "{1,0:T(8)}";

/// Widths, a table's rows on a core, and the starts of partitions are multiples of this.
inline constexpr int64_t kSparseCoreAlignment = 8;
inline constexpr int64_t kMostMinibatches = 64;

struct StackedLookup {
  attributes::Lookup settings;
  // Inputs of the model.
  int64_t ids;
  std::optional<int64_t> weights;
  std::optional<int64_t> fields;
  // Of one sample.
  int64_t bags;
  int64_t bag_length;
  /// The results of the lookups before it. A core's results lie lookup after lookup, and then sample after sample.
  int64_t first_result = 0;
  // Of its table.
  int64_t rows = 0;
  int64_t first_row = 0;  ///< On each core.
  int64_t first_core = 0;

  int64_t results() const { return bags * settings.places; }
};

/// Of any one partition. The calls would drop what goes beyond.
struct PartitionLimits {
  int64_t ids = 0;
  int64_t distinct = 0;
};

/// The first five are the operands with which both calls begin. `GainSums` has, for each result, the sum of the
/// magnitudes of its entries' gains, and only a program that updates takes it.
enum class SparseCoreBuffer { RowPointers, Rows, Samples, Gains, Minibatches, OutOfRange, GainSums };

struct SparseCoreStack {
  int64_t devices;
  int64_t cores;  ///< Of a device.
  int64_t local_batch;
  int64_t rows_of_a_core;
  int64_t width;
  PartitionLimits limits;
  double expected_distinct;  ///< The rows that a device's cores ask for.
  std::vector<StackedLookup> lookups = {};

  int64_t all_cores() const { return devices * cores; }
  int64_t samples_of_a_core() const { return ceil_div(local_batch, cores); }
  int64_t results_of_a_core() const {
    return samples_of_a_core() * (lookups.back().first_result + lookups.back().results());
  }
  /// For each core and minibatch: one for each owner, and then padding.
  int64_t pointers_of_a_run() const { return std::max(all_cores(), kSparseCoreAlignment); }
  /// On one device. They have room for any ids.
  ArrayType type_of(SparseCoreBuffer buffer) const;
  /// What a call needs beside its operands and results, by XLA's account of SparseCore.
  double scratch_bytes(bool updates) const;
};

/// The arguments, in the order of `SparseCoreBuffer`, with names that start with `name`.
std::vector<Port> sparsecore_ports(const std::shared_ptr<const SparseCoreStack>& stack, const std::string& name,
                                   const Mesh& mesh);

/// Whether it has a call, or state in SparseCore's layout.
bool uses_sparsecore(const Program& program);

/// The same program, for partitions of other sizes. Its arguments keep their types.
Program with_limits(Program program, const std::function<PartitionLimits(PartitionLimits)>& change);

}  // namespace shardwright
