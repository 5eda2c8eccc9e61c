// What one process writes of a checkpoint: the arrays of its files, as the committed steps have left them.
#pragma once

#include "checkpoint/index.h"
#include "run/state/frozen_rows.h"
#include "runtime/session.h"

namespace shardwright {

/// The rows that have changed since the last checkpoint. A keyed table knows that itself.
class ChangeLog {
 public:
  ChangeLog(const Model& model, int64_t step) : step(step), changed_(model.tables.size()) {}

  /// As a `ChangeHandler`.
  void note(int64_t table, std::span<const int64_t> rows);
  /// Ascending, and below `end`.
  Sizes rows_of(int64_t table, int64_t end) const;

  int64_t step;  ///< Of that checkpoint.

 private:
  std::vector<std::vector<std::uint64_t>> changed_;  ///< A bit for each row.
};

struct SavedArray {
  ShardEntry entry;
  std::function<void(const Append&)> write;  ///< It is called once.
  bool is_frozen = false;                    ///< It gives the same while training goes on.
};

class Snapshot {
 public:
  /// All processes make one together. With `changes` it is a delta. If it `starts_delta`, keyed tables remember from
  /// now on which keys they lose.
  Snapshot(DeviceSession& session, const ChangeLog* changes, bool starts_delta);

  /// Copies what steps may change without the host's knowledge, if there is room for that. If so, training may go on
  /// while it is written, provided that `rows` hears of the other changes.
  bool freeze();

  /// By device. Rows in host memory, and keys, go with the process's first.
  std::map<int64_t, std::vector<SavedArray>> files;
  std::vector<RowSet> row_sets;
  FrozenRows rows;

 private:
  /// For each row part of a table, the rows that are saved. In the file, each part's follow those of the one before.
  using Parts = std::vector<RowList>;

  void add_whole(const std::shared_ptr<Slice>& slice, std::optional<int64_t> table);
  void add_rows(int64_t table, const std::shared_ptr<Slice>& slice, const Parts& parts);
  void add_host_rows(int64_t table, const RowList& places, Range range, int64_t total);
  /// `id_at` gives the id for each position in `range`, from 0 on.
  void add_mapped_rows(int64_t table, const std::function<int64_t(int64_t)>& id_at, Range range, int64_t total);
  void add_row_numbers(const std::string& name, std::function<int64_t(int64_t)> id_at, Range range, int64_t total);
  void add_unknown(int64_t table, size_t tensor, int64_t device, Range columns, const RowElements& row);
  template <typename T>
  void add_numbers(const std::string& name, std::vector<T> numbers);
  std::vector<NumberedKey> add_keys(RecentKeys& keys, const KeyTensors& names, int64_t parts, bool with_counts);
  void add_keyed(int64_t table, const Slices& slices);
  void add_host_table(int64_t table);
  void add_changed(int64_t table, const Slices& slices);
  RowSet& add_set(int64_t table, std::string keys);
  std::function<void(const Append&)> checked(std::function<void(const FloatSink&)> write,
                                             const std::string& tensor) const;

  DeviceSession& session_;
  const Model& model_;
  const ChangeLog* changes_;
  bool starts_delta_;
  int64_t step_;
  std::vector<bool> is_watched_;  ///< For each table, whether the host hears of its changes and can read it meanwhile.
};

/// Refuses them unless they are: the loss does not show what the last update did.
void check_finite(std::span<const float> values, const std::string& tensor, int64_t step);

}  // namespace shardwright
