// One tensor in mapped files: in slices, with any rows of later checkpoints laid over them.
#pragma once

#include <mutex>

#include "checkpoint/row_codes.h"
#include "checkpoint/row_set.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/table_precision.h"

namespace shardwright {

/// What the bytes of a table that is stored as integers stand for.
struct StoredCodes {
  int bits;
  int64_t width;
  const char* scales;
  const char* offsets;

  RowScale scale_of(int64_t row) const;
};

struct StoredSlice {
  StoredArray array;
  Box box;
  Sizes axes = {};  ///< The tensor's axis for each of the array's, or none where they are the same.
  std::optional<StoredCodes> codes = {};
  bool is_in_file = true;  ///< If not, its memory cannot be given back and read again.

  /// Where the slice's element with that row-major index is in the array.
  int64_t stored_at(int64_t element) const;
  /// `count` elements, from that row-major index on.
  void read_floats(int64_t element, int64_t count, float* to) const;
  /// The index of the first element of one of its `windows_of`.
  int64_t start_of(const Box& window) const;
  /// Gives back the memory of a part of it that has been read.
  void release(const Box& part) const;
  /// Where the files have so many of its rows.
  std::vector<std::string_view> bytes_of(int64_t first_row, int64_t rows) const;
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
  /// For those two: it passes each window on as floats.
  Append as_floats(std::function<void(std::span<float>)> visit) const;
  /// Of a matrix. Only these two round it, if it `is_rounded_on_reading`.
  void read_row(int64_t row, std::span<float> to) const;
  void read_rounded(const std::function<void(const Box& window, const float* values)>& visit) const;
  /// For many calls of `read_row`, in no order.
  void prepare_for_lookups() const;
  /// All of it, if it has integers that int64 holds.
  Sizes integers() const;
  /// Gives `visit` the rows of its layers in the order in which they are stored, some at a time, with their targets.
  void for_each_layered(const std::function<void(std::span<const int64_t> targets, const float* rows)>& visit) const;

  int64_t row_elements() const { return product({shape.begin() + 1, shape.end()}); }
  int64_t stored_bytes() const;
  /// Whether the rows that are not stored read as `initial` gives them.
  bool has_initial_rows() const { return initial && !rounds_initial_rows; }
  bool is_bfloat16() const { return precision == TablePrecision::Bfloat16; }
  bool is_coded() const { return precision && code_bits(*precision) > 0; }

  std::string place;
  Sizes shape;
  StoredArray like{};  ///< For its type.
  /// What lies under the layers: these, or else initial values, unless the layers have every row.
  std::vector<StoredSlice> slices;
  std::optional<InitialRows> initial;
  std::vector<StoredTensor> layers;
  std::shared_ptr<const RowPlaces> places;
  /// Of a table: that in which it is stored, where its slices are not of the type that it shows, or else that which it
  /// is to have. A whole file gets it so.
  std::optional<TablePrecision> precision;
  bool is_rounded_on_reading = false;
  bool rounds_initial_rows = false;

 private:
  /// Calls `visit(slice, its element, column, count)` for the runs of a row of its slices.
  template <typename Visit>
  void for_each_run_of(int64_t row, Visit visit) const;
  /// The layer that has one of the `places`, and its row there.
  std::pair<const StoredTensor*, int64_t> locate(int64_t position) const;
  void copy_layered(int64_t position, char* to) const;
  /// Among the `places`, if its layers have that row.
  std::optional<int64_t> position_of(int64_t row) const;
};

}  // namespace shardwright
