#include "arrays/batch.h"

#include <algorithm>
#include <cstring>

#include "parallel/ir/composite.h"

namespace shardwright {

double element_at(const void* elements, DType dtype, int64_t index) {
  if (dtype == DType::Float32) return static_cast<const float*>(elements)[index];
  if (dtype == DType::Int32) return static_cast<const std::int32_t*>(elements)[index];
  if (dtype == DType::Bool) return static_cast<const std::uint8_t*>(elements)[index];
  return static_cast<double>(static_cast<const int64_t*>(elements)[index]);
}

Batch::Batch(const Model& model, const Program& program)
    : devices_(program.mesh.devices()), rows_(round_up(model.batch, devices_)), offsets_(model.inputs.size()) {
  for (const Port& port : program.arguments) {
    if (port.role != Role::Input) continue;
    const int64_t element = byte_width(port.type.dtype);
    for (const InputColumns& columns : port.columns) {
      inputs_.push_back(columns.input);
      offsets_[columns.input] = {buffers_.size(), columns.start * element, columns.width};
    }
    const int64_t row_bytes = port.type.shape[1] * element;
    buffers_.push_back({port.type.dtype, row_bytes});
  }
  for (const Port& port : program.arguments) {
    for (const int64_t input : port.staging ? port.staging->inputs() : Sizes{}) {
      if (!has(input)) add_for_host(model, input);
    }
    for (const TableIds& ids : port.ids) {
      for (const int64_t input : {ids.input, ids.weights.value_or(ids.input)}) {
        if (!has(input)) add_for_host(model, input);
      }
    }
  }
  std::sort(inputs_.begin(), inputs_.end());
  resize(rows_);
}

Batch::Batch(const Model& model, const Sizes& inputs) : offsets_(model.inputs.size()) {
  for (const int64_t input : inputs) add_for_host(model, input);
  resize(model.batch);
}

void Batch::add_for_host(const Model& model, int64_t input) {
  const DType dtype = model.input_type(input).dtype;
  inputs_.push_back(input);
  offsets_[input] = {buffers_.size(), 0, model.input_width(input)};
  buffers_.push_back({dtype, width(input) * byte_width(dtype)});
}

Batch Batch::with_rows(int64_t rows) const {
  Batch other;
  other.devices_ = devices_;
  other.inputs_ = inputs_;
  other.offsets_ = offsets_;
  for (const Packed& buffer : buffers_) other.buffers_.push_back({buffer.dtype, buffer.row_bytes});
  other.resize(rows);
  return other;
}

void Batch::resize(int64_t rows) {
  rows_ = rows;
  for (Packed& buffer : buffers_) buffer.bytes.resize(rows * buffer.row_bytes);
}

void Batch::copy_rows(const Batch& from, int64_t first, int64_t count, int64_t to) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const int64_t size = buffers_[i].row_bytes;
    std::memmove(buffers_[i].bytes.data() + to * size, from.buffers_[i].bytes.data() + first * size, count * size);
  }
}

int64_t Batch::row_bytes() const {
  int64_t bytes = 0;
  for (const Packed& buffer : buffers_) bytes += buffer.row_bytes;
  return bytes;
}

void Batch::pack_row(int64_t sample, std::byte* to) const {
  for (const Packed& buffer : buffers_)
    to = std::copy_n(buffer.bytes.data() + sample * buffer.row_bytes, buffer.row_bytes, to);
}

void Batch::unpack_row(const std::byte* from, int64_t sample) {
  for (Packed& buffer : buffers_) {
    std::copy_n(from, buffer.row_bytes, buffer.bytes.data() + sample * buffer.row_bytes);
    from += buffer.row_bytes;
  }
}

double Batch::get(int64_t input, int64_t sample, int64_t column) const {
  return element_at(row<std::byte>(input, sample), dtype(input), column);
}

void Batch::set(int64_t input, int64_t sample, int64_t column, double value) {
  if (dtype(input) == DType::Float32) {
    row<float>(input, sample)[column] = static_cast<float>(value);
  } else if (dtype(input) == DType::Int32) {
    row<std::int32_t>(input, sample)[column] = static_cast<std::int32_t>(value);
  } else {
    row<int64_t>(input, sample)[column] = static_cast<int64_t>(value);
  }
}

const void* Batch::device_rows(DType dtype, int64_t device) const {
  const auto buffer = std::ranges::find(buffers_, dtype, &Packed::dtype);
  return buffer->bytes.data() + device * (rows_ / devices_) * buffer->row_bytes;
}

}  // namespace shardwright
