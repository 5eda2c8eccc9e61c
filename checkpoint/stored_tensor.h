// One tensor in mapped files: in slices, with any rows of later checkpoints laid over them.
#pragma once

#include <mutex>

#include "checkpoint/row_set.h"
#include "checkpoint/shard_file.h"

namespace shardwright {

struct StoredSlice {
  StoredArray array;
  Box box;
  Sizes axes = {};  ///< The tensor's axis for each of the array's, or none where they are the same.

  /// Where the slice's element with that row-major index is in the array.
  int64_t stored_at(int64_t element) const;
  /// `count` elements, from that row-major index on.
  void read_floats(int64_t element, int64_t count, float* to) const;
  /// The index of the first element of one of its `windows_of`.
  int64_t start_of(const Box& window) const;
  /// Gives back the memory of a part of it that has been read.
  void release(const Box& part) const;
};

/// Where the stored rows of a `RowSet` go. They are numbered through all its layers, from the oldest on.
class RowPlaces {
 public:
  explicit RowPlaces(Sizes targets) : targets(std::move(targets)) {}

  /// Those that count, by ascending target.
  const Sizes& order() const;

  const Sizes targets;  ///< For each, its row in the whole tensor, or -1 if it has been replaced or removed.

 private:
  mutable std::once_flag is_ordered_;
  mutable Sizes order_;
};

struct StoredTensor {
  StoredTensor() = default;
  StoredTensor(std::string place, Sizes shape, const StoredArray& like)
      : place(std::move(place)), shape(std::move(shape)), like(like) {}
  /// One array.
  explicit StoredTensor(const StoredArray& array, Sizes axes = {}) : StoredTensor(array.place, array.shape, array) {
    slices = {{array, whole_box(shape), std::move(axes)}};
  }

  /// All its bytes in row-major order, a window at a time.
  void read(const Append& append) const;
  /// The same for only the rows of its layers.
  void read_layered(const Append& append) const;
  /// Of a matrix.
  void read_row(int64_t row, std::span<float> to) const;
  /// All of it, if it has integers that int64 holds.
  Sizes integers() const;
  /// Gives `visit` the rows of its layers in the order in which they are stored, some at a time, with their targets.
  void for_each_layered(const std::function<void(std::span<const int64_t> targets, const float* rows)>& visit) const;

  int64_t row_elements() const { return product({shape.begin() + 1, shape.end()}); }
  int64_t stored_bytes() const;

  std::string place;
  Sizes shape;
  StoredArray like{};  ///< For its type.
  /// What lies under the layers: these, or else initial values, unless the layers have every row.
  std::vector<StoredSlice> slices;
  std::optional<InitialRows> initial;
  std::vector<StoredTensor> layers;
  std::shared_ptr<const RowPlaces> places;

 private:
  /// Calls `visit(slice, its element, column, count)` for the runs of a row of its slices.
  template <typename Visit>
  void for_each_run_of(int64_t row, Visit visit) const;
  /// The layer that has one of the `places`, and its row there.
  std::pair<const StoredTensor*, int64_t> locate(int64_t position) const;
  void copy_layered(int64_t position, char* to) const;
};

}  // namespace shardwright
