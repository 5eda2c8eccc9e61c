// One table whose ids the host turns into rows on the devices: a keyed one, one in host memory, or both.
//
//   key ──KeyIndex──► id ──RowCache──► row on the devices
//                      ├──HostRows───► record in host memory
//                      └──MappedRows─► or else row in a file
#pragma once

#include "codegen/compilation.h"
#include "runtime/indexed/host_rows.h"
#include "runtime/indexed/key_index.h"
#include "runtime/indexed/mapped_rows.h"
#include "runtime/indexed/row_cache.h"
#include "runtime/indexed/row_mover.h"

namespace shardwright {

/// Hears of rows just before they change. They are places among the `HostRows` where a table has those, and else rows
/// on the devices. Negative ones mean nothing, any may repeat, and several threads may call it at once.
using ChangeHandler = std::function<void(int64_t table, std::span<const int64_t> rows)>;

/// A row that is kept by one process, and has a piece on another's devices. It travels in a record of its own.
struct Crossing {
  std::span<std::byte> record;  ///< Zeros, but for what this process knows of it.
  std::byte* home = nullptr;    ///< Of a row that goes out, and is kept here.
};

class IndexedTable {
 public:
  IndexedTable(const Compilation& compilation, int64_t number, const Runtime& runtime, const ChangeHandler& on_change);

  int64_t number() const { return moves.table; }
  const Table& table() const { return table_; }
  /// The most by which its memory can grow for that many ids.
  int64_t most_growth(int64_t ids) const;

  /// Turns ids into rows on the devices, in place, and adds to the `moves` that this needs. Those of a batch that
  /// trains come with the number of its step, which stays open until `commit` or `undo`.
  void assign(std::span<int64_t> ids, std::optional<int64_t> step);
  void commit();
  void undo();
  /// Adds the moves that bring the host's rows up to date.
  void write_back();
  /// After a `write_back`, for the host's rows to be changed.
  void empty_cache();
  /// Gives a keyed table's rows the initial values of their keys, by way of the `moves` if they are on the devices.
  void start_rows(const Sizes& rows);

  /// Before a table in host memory has rows or keys. It cannot train then, and reads each row from there when that is
  /// needed, but for a keyed table's unknown row. The first write brings them all into memory.
  void map_rows(std::shared_ptr<const MappedRows> mapped) { mapped_ = std::move(mapped); }
  const MappedRows* mapped() const { return mapped_.get(); }
  /// Threads may call it at once.
  void read_mapped(int64_t id, std::byte* record) const;

  /// A row in host memory, once that is up to date. It is null if another process keeps it. To read one that was never
  /// touched, or is mapped, gives a record that lasts until the next call.
  std::byte* record(int64_t id, Access access, MemoryGuard& guard);

  RowRecord format;
  std::optional<KeyIndex> keys;
  std::optional<HostRows> rows;
  CacheCounts cache_counts;  ///< Of the committed steps.

  // What is yet to be moved. `forget_moves` ends them all.
  TableMoves moves;
  std::vector<Crossing> crossing_out, crossing_in;
  void forget_moves();

 private:
  /// A record that waits for the initial values of that row, or of that key, or else for its mapped ones.
  struct Blank {
    int64_t id;
    std::byte* record;
    bool is_mapped = false;
  };

  bool is_here(int64_t id) const { return rows->home_of(id) == process_; }
  bool is_mapped(int64_t id) const { return mapped_ && !(keys && id == kUnknownRow); }
  void copy_mapped_rows(MemoryGuard& guard);
  bool crosses(const CachedRow& row) const;
  int64_t key_of(int64_t id) const;
  /// Its place. One that is new is blank.
  int64_t touch(int64_t id);
  void fill_blanks();
  // Both last until `forget_moves`.
  std::span<std::byte> spare_record();
  std::span<std::byte> cleared_record();
  void send_out(const std::vector<CachedRow>& leaving);
  void bring_in(const std::vector<CachedRow>& arriving, bool trains);

  Table table_;
  bool learns_;
  int64_t process_;
  const ChangeHandler& on_change_;
  std::optional<RowCache> cache_;
  std::shared_ptr<const MappedRows> mapped_;
  Sizes process_of_part_;        ///< -1 for a row part whose cells are with several.
  std::vector<Sizes> parts_of_;  ///< For each process, those that are its alone, or else all.
  std::vector<Blank> blank_;
  Records spare_;
  int64_t spares_ = 0;
  std::vector<std::byte> untouched_;
  std::deque<CacheCounts> open_;
};

}  // namespace shardwright
