// The rows of a table that this process keeps in its memory. One that was never touched is not among them.
#pragma once

#include "runtime/indexed/key_map.h"

namespace shardwright {

/// Each row has a place, which is its own for good.
class HostRows {
 public:
  /// A keyed table's rows are numbered without gaps, so they are `dense`, and need no index.
  HostRows(int64_t record_bytes, int64_t rows, int64_t processes, bool dense)
      : processes_(processes), is_dense_(dense), records_(record_bytes, rows), ids_(sizeof(int64_t), rows) {}

  /// The process that keeps a row.
  int64_t home_of(int64_t id) const {
    if (processes_ == 1) return 0;
    const auto own = static_cast<std::uint64_t>(id);
    return static_cast<int64_t>((is_dense_ ? own : scrambled(own)) % static_cast<std::uint64_t>(processes_));
  }

  /// Its place, or `KeyMap::kAbsent`.
  int64_t find(int64_t id) const { return is_dense_ ? id / processes_ : places_.find(id); }
  Sizes find_all(const Sizes& ids) const {
    if (is_dense_) return collect(ids, [&](int64_t id) { return find(id); });
    Sizes places(ids.size());
    places_.find_all(ids, places);
    return places;
  }
  /// Gives a place to a row that has none, or that is dense. The caller gives it values.
  int64_t add(int64_t id) {
    const int64_t place = is_dense_ ? find(id) : size_;
    records_.extend(size_ = std::max(size_, place + 1));
    if (is_dense_) return place;
    ids_.extend(size_);
    ids_.as<int64_t>(place) = id;
    places_.add(id, place);
    return place;
  }

  int64_t size() const { return size_; }
  // By place.
  const Records& records() const { return records_; }
  const Records& ids() const { return ids_; }

 private:
  int64_t processes_;
  bool is_dense_;
  int64_t size_ = 0;
  KeyMap places_;
  Records records_;
  Records ids_;
};

}  // namespace shardwright
