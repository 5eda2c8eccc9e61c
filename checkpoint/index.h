// A checkpoint's index.json: its files with their checksums, and each tensor's slices.
#pragma once

#include "checkpoint/row_set.h"
#include "checkpoint/shard_file.h"

namespace shardwright {

inline constexpr const char* kIndexName = "index.json";

/// What decides the order of a run's samples. Its two parts are only compared and shown.
struct DataOrder {
  std::string files;  ///< "2 files of 1,024 bytes", or "random batches".
  std::string way;    ///< "in order". Random batches have none.

  /// As index.json has it.
  std::string text() const { return way.empty() ? files : files + ", " + way; }
  bool operator==(const DataOrder&) const = default;
};

/// What a run that stops early knows of its evaluations. Steps count all finished updates.
struct BestSoFar {
  std::string goal;  ///< The metric and the held-out data, in words. It is only compared and shown.
  int64_t step = 0;
  std::vector<std::pair<std::string, double>> metrics = {};
  int64_t misses = 0;     ///< The evaluations since, of which
  int64_t last_step = 0;  ///< the last was after this step.
};

/// How far a run has come, whatever its batch and devices.
struct RunPosition {
  int64_t first_step = 0;  ///< The finished updates when it began.
  int64_t epoch = 0;       ///< Those that are finished,
  int64_t sample = 0;      ///< and the samples of the next.
  DataOrder order = {};
  std::string files = {};    ///< A fingerprint of the data's content. Older checkpoints have none.
  std::uint64_t digest = 0;  ///< Of the samples that the first epoch has had.
  std::optional<BestSoFar> best = {};
};

/// The checkpoint that a delta lies over. Its folder is beside the delta's.
struct Parent {
  std::string name;
  std::string checksum;
};

struct Index {
  int64_t step = 0;
  std::optional<RunPosition> run;
  std::vector<ShardFile> parts;
  std::vector<RowSet> row_sets = {};
  std::optional<Parent> parent = {};
  /// That of its index, by which deltas know it. One that a merge has made whole keeps the one that it had.
  std::string checksum = {};
};

/// Every element of every tensor must be in exactly one slice. Errors name the tensor.
void check_complete(const std::vector<ShardFile>& parts, const std::string& place);

/// It comes last, and makes the folder a checkpoint. Returns its `checksum`.
std::string write_index(const Path& folder, const Index& index);
/// Checks the index itself, and that each file is in the folder, with its size and checksum.
Index read_index(const Path& folder);
/// The same for the index alone.
Index read_index_alone(const Path& folder);

struct Link {
  Path folder;
  Index index;
};

/// A checkpoint and all that it lies over, from the whole one on. A link that is missing, foreign or damaged is named.
std::vector<Link> read_chain(const Path& folder);

}  // namespace shardwright
