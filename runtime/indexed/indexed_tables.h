// The host's stage for a session's indexed tables. It runs ahead of the devices, so what it changes of a keyed table
// counts only once its step is applied. What it does to a cache changes no result, and is never taken back.
#pragma once

#include "runtime/indexed/batch_ids.h"
#include "runtime/indexed/indexed_table.h"

namespace shardwright {

class IndexedTables;

/// The host's part of a step. If it is dropped without a `commit`, it is taken back, with those of all later steps.
class OpenStep {
 public:
  OpenStep(std::weak_ptr<IndexedTables> tables, int64_t serial) : tables_(std::move(tables)), serial_(serial) {}
  OpenStep(const OpenStep&) = delete;
  OpenStep& operator=(const OpenStep&) = delete;
  ~OpenStep();

  void commit();

 private:
  std::weak_ptr<IndexedTables> tables_;
  int64_t serial_;
};

/// It starts with initial values. With several processes, all make the same calls.
class IndexedTables : public std::enable_shared_from_this<IndexedTables> {
 public:
  explicit IndexedTables(DeviceSession& session);

  /// The argument of the role `DeviceRows`, and the step that it opens if the program trains.
  std::pair<Runtime::Handles, std::shared_ptr<OpenStep>> prepare(const Port& port, const Batch& batch);
  /// Gives the devices the rows that they need. It comes before any program that reads them.
  void move_rows();
  /// Brings the rows in host memory up to date.
  void write_back();

  /// Gives a keyed table that has no keys yet these, with initial values. They ascend.
  void restore_keys(int64_t table, const std::vector<SeenKey>& live, const std::vector<SeenKey>& waiting);

  /// Null for a table that is not indexed.
  IndexedTable* find(int64_t table) const { return by_number_[table]; }
  TableCounts counts() const;
  MemoryGuard& guard() { return guard_; }

  /// It is called before mapped rows are read, and throws if they are no longer those that were loaded.
  std::function<void()> check_mapped;

 private:
  friend OpenStep;

  /// Afterwards no record is on its way.
  void settle();
  void check_mapped_rows() const;
  void exchange_rows();
  void share(std::vector<Crossing> IndexedTable::* crossings);

  DeviceSession& session_;
  std::deque<IndexedTable> tables_;
  std::vector<IndexedTable*> by_number_;
  std::unique_ptr<RowMover> mover_;
  MemoryGuard guard_;
  BatchIds ids_;
  std::vector<std::int32_t> own_rows_;
  bool has_moves_ = true;
  bool has_failed_ = false;
  int64_t serials_ = 0;
  std::deque<int64_t> open_;
};

}  // namespace shardwright
