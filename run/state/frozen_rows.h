// Rows as they were when a save began, while training goes on. A row is copied only if a step is about to change it
// before it has been written. Where many are, and there is memory for it, all that the devices hold is copied at once.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "checkpoint/shard_file.h"
#include "runtime/indexed/pages.h"
#include "runtime/storage/storage.h"

namespace shardwright {

/// Ascending numbers of rows: a range, or a list.
class RowList {
 public:
  explicit RowList(Range range) : range_(range) {}
  explicit RowList(Sizes list) : range_{0, std::ssize(list)}, list_(std::make_shared<const Sizes>(std::move(list))) {}

  int64_t size() const { return range_.size(); }
  int64_t operator[](int64_t position) const {
    return list_ ? (*list_)[position] : range_.start + position * range_.step;
  }
  /// -1 if it is not among them.
  int64_t position_of(int64_t row) const;

 private:
  Range range_;
  std::shared_ptr<const Sizes> list_;
};

/// What an array of a file is made of.
struct RowSource {
  RowList rows;
  int64_t width;
  std::function<RowElements(int64_t row)> find;
  bool is_on_devices = false;

  /// Those at these positions.
  void read(std::span<const int64_t> positions, float* to) const;
};

using FloatSink = std::function<void(std::span<const float>)>;

class FrozenRows {
 public:
  /// Training waits while the copies take more than that.
  explicit FrozenRows(int64_t most_bytes) : most_bytes_(most_bytes) {}

  /// For the rows of a table that leave `part` when divided by `parts`. The result writes them, once, in any thread.
  std::function<void(const FloatSink&)> add(int64_t table, int64_t parts, int64_t part, RowSource source);
  /// As a `ChangeHandler`.
  void keep(int64_t table, std::span<const int64_t> rows);
  /// Nothing more will be written, so nobody need wait.
  void close();
  /// That callers of `keep` have spent there.
  double kept_seconds();

 private:
  struct Copies {
    Sizes positions;
    std::vector<float> values;

    int64_t bytes() const { return 8 * std::ssize(positions) + 4 * std::ssize(values); }
    /// Into the rows from that position on.
    void restore(int64_t first, int64_t width, float* window) const;
  };
  struct Array {
    RowSource source;
    int64_t rows_at_once;
    int64_t written = 0;
    std::map<int64_t, Copies> copies = {};  ///< By their window.
    Pages whole = {};                       ///< If it is there, it has all that is yet to be written.

    /// The positions that are written together with that one, which is their first.
    Sizes window(int64_t first) const;
    float* in_whole(int64_t position) const { return reinterpret_cast<float*>(whole.get()) + position * source.width; }
  };
  struct OfTable {
    std::vector<std::vector<Array*>> parts;
    std::vector<bool> is_kept;
  };

  void keep_in(Array& array, const Sizes& rows);
  void copy_whole_if_possible();
  void write(Array& array, const FloatSink& sink);

  int64_t most_bytes_;
  std::deque<Array> arrays_;
  std::map<int64_t, OfTable> tables_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  int64_t bytes_ = 0;
  bool is_closed_ = false;
  bool has_tried_whole_ = false;
  double seconds_ = 0;
};

}  // namespace shardwright
