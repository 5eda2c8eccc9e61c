// One global batch on the host, packed as a program takes it: a buffer for each dtype, a row for each sample.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "graph/model.h"
#include "parallel/ir/program.h"

namespace shardwright {

/// Of an array whose type is one that a model's inputs and outputs can have.
double element_at(const void* elements, DType dtype, int64_t index);

class Batch {
 public:
  /// It has the inputs that `program` reads, and those from which the host stages its other arguments.
  Batch(const Model& model, const Program& program);
  /// For the host alone.
  Batch(const Model& model, const Sizes& inputs);

  /// An empty one with the same inputs.
  Batch with_rows(int64_t rows) const;
  void resize(int64_t rows);
  /// From a batch with the same inputs.
  void copy_rows(const Batch& from, int64_t first, int64_t count, int64_t to);
  int64_t row_bytes() const;
  /// One sample as that many bytes, and back.
  void pack_row(int64_t sample, std::byte* to) const;
  void unpack_row(const std::byte* from, int64_t sample);

  /// The real samples, which come first. The rows after them may hold anything.
  int64_t samples = 0;

  /// All devices' together, which is at least the model's batch.
  int64_t rows() const { return rows_; }
  /// The model's inputs that it has, by number.
  const Sizes& inputs() const { return inputs_; }
  bool has(int64_t input) const { return offsets_[input].has_value(); }
  DType dtype(int64_t input) const { return buffers_[offsets_[input]->buffer].dtype; }
  int64_t width(int64_t input) const { return offsets_[input]->width; }

  /// One sample's elements of an input. `T` must be the input's type.
  template <typename T>
  T* row(int64_t input, int64_t sample) {
    return reinterpret_cast<T*>(buffers_[offsets_[input]->buffer].bytes.data() + offset(input, sample));
  }
  template <typename T>
  const T* row(int64_t input, int64_t sample) const {
    return reinterpret_cast<const T*>(buffers_[offsets_[input]->buffer].bytes.data() + offset(input, sample));
  }
  double get(int64_t input, int64_t sample, int64_t column) const;
  /// Of an input of integers, with all its 64 bits.
  int64_t integer(int64_t input, int64_t sample, int64_t column) const {
    return dtype(input) == DType::Int32 ? row<std::int32_t>(input, sample)[column]
                                        : row<int64_t>(input, sample)[column];
  }
  void set(int64_t input, int64_t sample, int64_t column, double value);

  /// A device's rows of the buffer for `dtype`.
  const void* device_rows(DType dtype, int64_t device) const;

 private:
  Batch() = default;

  struct Packed {
    DType dtype;
    int64_t row_bytes;
    std::vector<std::byte> bytes;
  };
  struct InputOffset {
    size_t buffer;
    int64_t start;  ///< In bytes.
    int64_t width;
  };

  /// In a buffer of its own, which no device takes.
  void add_for_host(const Model& model, int64_t input);
  int64_t offset(int64_t input, int64_t sample) const {
    const Packed& buffer = buffers_[offsets_[input]->buffer];
    return sample * buffer.row_bytes + offsets_[input]->start;
  }

  int64_t devices_ = 1;
  int64_t rows_ = 0;
  Sizes inputs_;
  std::vector<Packed> buffers_;
  std::vector<std::optional<InputOffset>> offsets_;
};

}  // namespace shardwright
