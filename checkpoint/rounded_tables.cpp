#include "checkpoint/rounded_tables.h"

#include <tbb/parallel_for.h>

#include <cstring>

#include "checkpoint/row_codes.h"
#include "checkpoint/weights.h"
#include "support/interrupt.h"
#include "support/json.h"

namespace shardwright {
namespace {

/// Some rows, as the bytes of a table's arrays.
class EncodedRows {
 public:
  EncodedRows(TablePrecision precision, int64_t width)
      : bits_(code_bits(precision)), row_bytes_(bits_ > 0 ? code_bytes(bits_, width) : 2 * width) {}

  void resize(int64_t rows) {
    values_.resize(rows * row_bytes_);
    for (std::string* numbers : {&scales_, &offsets_}) numbers->resize(bits_ > 0 ? rows * sizeof(float) : 0);
  }

  /// Tells whether it is finite. Threads may work on different rows.
  bool encode(int64_t row, std::span<const float> from) {
    char* to = &values_[row * row_bytes_];
    if (bits_ == 0) {
      std::ranges::transform(from, reinterpret_cast<std::uint16_t*>(to), to_finite_bfloat16);
      return all_finite(from);
    }
    const std::optional<RowScale> scale = encode_row(bits_, from, reinterpret_cast<std::uint8_t*>(to));
    if (scale) set_scale(row, *scale);
    return scale.has_value();
  }

  void copy(int64_t row, const StoredSlice& from, int64_t its_row) {
    std::memcpy(&values_[row * row_bytes_], from.array.data + its_row * row_bytes_, row_bytes_);
    if (from.codes) set_scale(row, from.codes->scale_of(its_row));
  }

  void write(const Names& arrays, ArrayFile& file) const {
    const std::array all = {&values_, &scales_, &offsets_};
    for (size_t i = 0; i < arrays.size(); ++i) file.append(arrays[i], *all[i]);
  }

 private:
  void set_scale(int64_t row, RowScale scale) {
    std::memcpy(&scales_[row * sizeof(float)], &scale.scale, sizeof(float));
    std::memcpy(&offsets_[row * sizeof(float)], &scale.offset, sizeof(float));
  }

  int bits_;
  int64_t row_bytes_;
  std::string values_, scales_, offsets_;
};

/// To round a table again could change it.
void copy_rounded(const StoredTensor& tensor, const Names& arrays, ArrayFile& file) {
  const StoredSlice& slice = (tensor.places ? tensor.layers[0] : tensor).slices[0];
  const Sizes* order = tensor.places ? &tensor.places->order() : nullptr;
  const int64_t rows = order != nullptr ? std::ssize(*order) : tensor.shape[0], width = tensor.shape[1];
  EncodedRows encoded(*tensor.precision, width);
  for (const Box& window : windows_of(whole_box({rows, width}), kWindowBytes)) {
    allow_interrupt();
    const int64_t first = window[0].start, count = window[0].size();
    encoded.resize(count);
    for (int64_t i = 0; i < count; ++i) encoded.copy(i, slice, order != nullptr ? (*order)[first + i] : first + i);
    encoded.write(arrays, file);
    slice.release(window);
  }
}

}  // namespace

void write_table(const StoredTensor& tensor, const Names& arrays, bool only_layers, ArrayFile& file) {
  const auto read = only_layers ? &StoredTensor::read_layered : &StoredTensor::read;
  if (tensor.precision == TablePrecision::Float32) {
    return (tensor.*read)(tensor.as_floats([&](std::span<float> values) {
      file.append(arrays[0], {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    }));
  }
  if (!tensor.is_rounded_on_reading && (only_layers || !tensor.initial)) return copy_rounded(tensor, arrays, file);

  const int64_t width = tensor.shape[1];
  EncodedRows encoded(*tensor.precision, width);
  int64_t done = 0;
  (tensor.*read)(tensor.as_floats([&](std::span<float> values) {
    const int64_t rows = std::ssize(values) / width;
    std::vector<char> is_finite(rows);
    encoded.resize(rows);
    tbb::parallel_for(int64_t{0}, rows,
                      [&](int64_t i) { is_finite[i] = encoded.encode(i, values.subspan(i * width, width)) ? 1 : 0; });
    if (const int64_t bad = position_in(is_finite, 0); bad < rows) {
      bad_input(tensor.place,
                "its row {} holds NaN or values that are infinite in float32, so it cannot be rounded; correct them",
                only_layers ? tensor.places->targets[tensor.places->order()[done + bad]] : done + bad);
    }
    encoded.write(arrays, file);
    done += rows;
  }));
}

void join_rounded_tables(const SafetensorsFile& file, std::map<std::string, StoredTensor>& tensors) {
  const std::string place = file.place() + ": " + kRoundedTables;
  const std::shared_ptr<Json> listed = parse_json(file.metadata(kRoundedTables).value_or("{}"), place, kInt64Max);
  for (const auto& [name, field] : Field(*listed, place).members()) {
    const TablePrecision precision = field.required("precision").choice(table_precisions());
    const int64_t width = field.required("dim").integer(1, kInt32Max);
    const StoredArray* first = file.find(arrays_of_table(name, precision, 0, width)[0].name);
    const int64_t rows = first == nullptr || first->shape.empty() ? 0 : first->shape[0];
    std::vector<StoredArray> arrays;
    for (const SafetensorsWriter::Entry& entry : arrays_of_table(name, precision, rows, width)) {
      const StoredArray* array = file.find(entry.name);
      if (array == nullptr || array->dtype != entry.dtype || array->shape != entry.shape) {
        bad_input(file.place(), "its table {} is in {}, and it has no {} array {} of the shape {}; export it again",
                  quote(name), word_for(table_precisions(), precision), entry.dtype, quote(entry.name),
                  format_shape(entry.shape));
      }
      arrays.push_back(*array);
      tensors.erase(entry.name);
    }
    if (precision == TablePrecision::Float32) field.required("precision").refuse("that is not rounded; leave it out");
    const std::string own = file.place() + ": " + quote(name);
    StoredTensor table(own, {rows, width}, stored_array({"F32", {0}, {}}, own));
    table.precision = precision;
    StoredSlice& slice = table.slices.emplace_back(StoredSlice{arrays[0], whole_box(table.shape)});
    if (const int bits = code_bits(precision); bits > 0) slice.codes = {bits, width, arrays[1].data, arrays[2].data};
    if (!tensors.emplace(name, std::move(table)).second)
      bad_input(own, "it is there both as it is and as integers; leave one of the two out");
  }
}

}  // namespace shardwright
