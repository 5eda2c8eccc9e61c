// Samples from safetensors and .npy files, or from arrays in memory, read in place. A column is an array with the
// samples along its first axis, or for a bag `NAME.values` and `NAME.lengths`. In memory, a flat array may also be
// cut into bags by the offsets or lengths that its source names.
#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include <cstring>
#include <deque>
#include <numeric>

#include "arrays/npy.h"
#include "data/formats/arrow.h"
#include "data/formats/reader.h"

namespace shardwright {
namespace {

constexpr int64_t kLengthsAtOnce = 1 << 20;

struct SampleArray : StoredArray {
  bool is_column_major = false;
  bool is_mapped = true;

  /// Where the element with that row-major index is stored.
  int64_t at(int64_t index) const {
    if (!is_column_major) return index;
    int64_t stored = 0;
    for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
      stored = stored * shape[axis] + index % shape[axis];
    return stored;
  }

  int64_t length(int64_t index) const { return integer(at(index)).value_or(kInt64Max); }

  void release(int64_t first, int64_t count) const {
    if (!is_mapped) return;
    if (is_column_major) std::tie(first, count) = std::pair(0, product(shape));
    release_pages({data + first * width, static_cast<size_t>(count * width)});
  }
};

struct ArrayColumn {
  SampleArray values;
  std::optional<SampleArray> lengths;
  int64_t position = -1;  ///< The one element of each sample that is wanted.

  const SampleArray& by_sample() const { return lengths ? *lengths : values; }
  int64_t per_sample() const { return product({by_sample().shape.begin() + 1, by_sample().shape.end()}); }
};

/// Each sample must have the shape `wanted`, except that [n] and [n, 1] are the same.
void check_shape(const StoredArray& array, const Sizes& wanted) {
  const auto squeezed = [](const Sizes& shape) { return shape == Sizes{1} ? Sizes{} : shape; };
  if (array.shape.empty() || squeezed(Sizes(array.shape.begin() + 1, array.shape.end())) != squeezed(wanted)) {
    bad_input(array.place, "it has the shape {}, and the model needs [samples{}{}; reshape it, or pad bags with -1",
              format_shape(array.shape), wanted.empty() ? "" : ", ", format_shape(wanted).substr(1));
  }
}

void check_type(const StoredArray& array, DType dtype) {
  if (array.is_integer() || (array.is_float() && dtype == DType::Float32)) return;
  bad_input(array.place, "its type is {}, and the model needs {}; save it as {}", array.dtype, to_string(dtype),
            dtype == DType::Float32 ? "floats" : "integers");
}

void check_lengths(const SampleArray& values, const SampleArray& lengths, int64_t longest) {
  check_type(lengths, DType::Int64);
  int64_t total = 0;
  for (int64_t bag = 0, bags = product(lengths.shape); bag < bags; ++bag) {
    const int64_t length = lengths.length(bag);
    if (length < 0 || length > longest) {
      bad_input(
          lengths.place,
          R"(bag {} has the length {}, and the input holds from 0 to {}; shorten the bag, make the input longer, or give its source a "truncate")",
          bag, length, longest);
    }
    total += length;
    if (bag % kLengthsAtOnce == 0) lengths.release(0, bag);
  }
  if (values.shape != Sizes{total}) {
    bad_input(values.place,
              "it has the shape {}, and the lengths add up to {}; save one flat array of that many values",
              format_shape(values.shape), total);
  }
}

class ArrayFile {
 public:
  ArrayFile(const DataFile& file, const Wanted& wanted, const ArrayViews& views) : place_(file.path.string()) {
    for (const auto& [name, view] : views)
      arrays_[name] = {stored_array(view, place_ + ": " + quote(name)), false, false};
    if (file.format == DataFile::Format::Safetensors) {
      safetensors_.emplace(file.path);
      for (const std::string& name : safetensors_->names()) arrays_[name] = {*safetensors_->find(name)};
    }
    for (const auto& [name, path] : file.arrays) {
      const auto [array, is_column_major] = read_npy(mapped_.emplace_back(path).bytes(), path.string());
      arrays_[name] = {array, is_column_major};
    }
    for (size_t i = 0; i < wanted.columns.size(); ++i) {
      const std::string& name = wanted.columns[i];
      ArrayColumn column = find_column(name);
      if (file.format == DataFile::Format::Memory && wanted.bounds.contains(name))
        cut_into_bags(column, wanted.bounds.at(name), place_of_bounds(file, wanted.bounds.at(name), name));
      add_column(std::move(column), name, wanted.expected[i]);
    }
    for (const std::string& name : wanted.kept) add_column(find_column(name), name, std::nullopt);
  }

  std::vector<ArrayColumn> columns;  ///< The wanted ones, and then the kept.
  int64_t samples = -1;

 private:
  ArrayColumn find_column(const std::string& column) const {
    const auto [name, position] =
        arrays_.contains(column) ? std::pair(column, int64_t{-1}) : array_and_position(column);
    const bool has_values = arrays_.contains(name + ".values"), has_lengths = arrays_.contains(name + ".lengths");
    if (arrays_.contains(name) && has_values && has_lengths)
      bad_input(place_, "it has both {} and {}; keep one form", quote(name), quote(name + ".values"));
    if (arrays_.contains(name)) return {arrays_.at(name), std::nullopt, position};
    if (has_values && has_lengths && position < 0) return {arrays_.at(name + ".values"), arrays_.at(name + ".lengths")};

    Names present;
    for (const auto& other : arrays_) {
      if (present.size() <= 12) present.push_back(present.size() < 12 ? quote(other.first) : "more");
    }
    bad_input(place_, "the array {} is missing; add it, or rename one: there {}",
              quote(has_values == has_lengths ? name : name + (has_values ? ".lengths" : ".values")),
              present.empty() ? "are none" : (present.size() == 1 ? "is " : "are ") + list_words(present, "and"));
  }

  void cut_into_bags(ArrayColumn& column, const BagBounds& bounds, const std::string& place) {
    const auto found = arrays_.find(bounds.column);
    if (found == arrays_.end() || column.lengths || column.position >= 0 || column.values.shape.size() != 1) return;
    const SampleArray& array = found->second;
    if (!array.is_integer()) bad_input(place, "its type is {}; give integers", array.dtype);
    const bool has_offsets = bounds.form != BagBounds::Form::Lengths;
    if (array.shape.empty() || (has_offsets && array.shape.size() > 1))
      bad_input(place, "it has the shape {}; give one flat array", format_shape(array.shape));
    Sizes given(product(array.shape));
    for (int64_t i = 0; i < std::ssize(given); ++i) given[i] = array.length(i);
    const Sizes& lengths =
        lengths_.emplace_back(bag_lengths(std::move(given), bounds.form, column.values.shape[0], place));
    const ArrayView view{"I64", has_offsets ? Sizes{std::ssize(lengths)} : array.shape,
                         std::as_bytes(std::span(lengths))};
    column.lengths = SampleArray{stored_array(view, place), false, false};
  }

  void add_column(ArrayColumn column, const std::string& name, std::optional<Expected> expected) {
    const SampleArray& by_sample = column.by_sample();
    check_type(column.values, expected ? expected->dtype : DType::Float32);
    if (column.position >= 0) expected.reset();
    int64_t longest = kInt32Max;
    if (expected) {
      longest = expected->shape.empty() ? 1 : expected->shape.back();
      if (column.lengths && !expected->shape.empty()) expected->shape.pop_back();
      check_shape(by_sample, expected->shape);
    }
    if (by_sample.shape.empty() || column.position >= column.per_sample())
      bad_input(by_sample.place, "it has the shape {}, so a sample has no {}; check the source's column",
                format_shape(by_sample.shape), quote(name));
    if (column.lengths) check_lengths(column.values, *column.lengths, longest);
    if (samples >= 0 && by_sample.shape[0] != samples) {
      bad_input(by_sample.place, "it has {}, and the arrays before it have {}; give all the same number",
                counted(by_sample.shape[0], "sample"), format_count(samples));
    }
    samples = by_sample.shape[0];
    columns.push_back(std::move(column));
  }

  std::string place_;
  std::optional<SafetensorsFile> safetensors_;
  std::deque<MappedFile> mapped_;
  std::map<std::string, SampleArray> arrays_;
  std::deque<Sizes> lengths_;  ///< Of the columns that were cut into bags.
};

/// `first_value` counts only for bags of varying length.
Column read_column(const ArrayColumn& source, int64_t first_row, int64_t rows, int64_t first_value) {
  const SampleArray& array = source.values;
  const int64_t per_sample = source.per_sample();
  Column column{.is_array = true, .is_ragged = source.lengths.has_value()};
  int64_t first = first_row * per_sample + std::max<int64_t>(source.position, 0), step = 1, count = rows;
  if (source.position >= 0) {
    step = per_sample;
  } else if (source.lengths || array.shape.size() > 1) {
    column.cells = source.lengths ? per_sample : product({array.shape.begin() + 1, array.shape.end() - 1});
    column.is_nested = source.by_sample().shape.size() > (source.lengths ? 1 : 2);
    column.starts = {0};
    for (int64_t cell = 0; cell < rows * column.cells; ++cell)
      column.starts.push_back(column.starts.back() +
                              (source.lengths ? source.lengths->length(first + cell) : array.shape.back()));
    count = column.starts.back();
    if (source.lengths) first = first_value;
  }

  if (array.dtype == "BOOL") column.type = Datum::Type::Boolean;
  if (array.is_float() && array.width < 8) {
    column.precision = array.width == 4 ? kFloatPrecision
                                        : (array.kind == StoredArray::Kind::Bfloat ? kBfloatPrecision : kHalfPrecision);
  }
  const auto widen = [&]<typename Stored>(Stored value, auto& to) {
    to.resize(count);
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&value, array.data + array.at(first + i * step) * sizeof value, sizeof value);
      to[i] = value;
    }
  };
  if (array.kind == StoredArray::Kind::Float && array.width == 4) {
    column.kind = Datum::Kind::Real;
    widen(float{}, column.reals);
  } else if (array.kind == StoredArray::Kind::Signed && array.width == 4) {
    column.kind = Datum::Kind::Signed;
    widen(std::int32_t{}, column.integers);
  } else if (array.is_float()) {
    column.kind = Datum::Kind::Real;
    column.reals.resize(count);
    for (int64_t i = 0; i < count; ++i) column.reals[i] = array.real(array.at(first + i * step));
  } else {
    column.kind = array.kind == StoredArray::Kind::Signed ? Datum::Kind::Signed : Datum::Kind::Unsigned;
    column.integers.resize(count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t at = array.at(first + i * step);
      if (array.width < 8) column.integers[i] = *array.integer(at);
      if (array.width == 8) std::memcpy(&column.integers[i], array.data + at * 8, 8);
    }
  }
  return column;
}

std::shared_ptr<arrow::Array> to_arrow(Column column, int64_t rows, const ArrowChecker& check) {
  const bool is_real = column.kind == Datum::Kind::Real;
  const int64_t count = is_real ? std::ssize(column.reals) : std::ssize(column.integers);
  const auto type =
      is_real ? arrow::float64() : (column.kind == Datum::Kind::Signed ? arrow::int64() : arrow::uint64());
  const auto bytes = is_real ? arrow::Buffer::FromVector(std::move(column.reals))
                             : arrow::Buffer::FromVector(std::move(column.integers));
  auto values = arrow::MakeArray(arrow::ArrayData::Make(type, count, {nullptr, bytes}));
  if (column.starts.empty()) return values;
  Sizes starts;
  for (int64_t row = 0; row <= rows; ++row) starts.push_back(column.starts[row * column.cells]);
  return check(
      arrow::LargeListArray::FromArrays(arrow::Int64Array(rows + 1, arrow::Buffer::FromVector(starts)), *values));
}

Chunk read_chunk(const ArrayFile& file, const Wanted& wanted, int64_t first_row, int64_t rows,
                 const Sizes& first_values) {
  Chunk chunk{.lines = Sizes(rows)};
  std::iota(chunk.lines.begin(), chunk.lines.end(), first_row);
  arrow::FieldVector fields;
  arrow::ArrayVector kept;
  for (size_t i = 0; i < file.columns.size(); ++i) {
    const ArrayColumn& source = file.columns[i];
    Column column = read_column(source, first_row, rows, first_values[i]);
    if (source.lengths) source.values.release(first_values[i], column.starts.back());
    if (i < wanted.columns.size()) {
      chunk.columns.push_back(std::move(column));
      continue;
    }
    if (!source.lengths && source.per_sample() == 1) column.starts.clear();
    kept.push_back(to_arrow(std::move(column), rows, {source.values.place}));
    fields.push_back(arrow::field(wanted.kept[fields.size()], kept.back()->type()));
  }
  for (const ArrayColumn& source : file.columns)
    source.by_sample().release(first_row * source.per_sample(), rows * source.per_sample());
  if (!kept.empty()) chunk.kept = arrow::RecordBatch::Make(arrow::schema(fields), rows, kept);
  return chunk;
}

}  // namespace

Sizes bag_lengths(Sizes given, BagBounds::Form form, int64_t values, const std::string& place) {
  if (form == BagBounds::Form::Lengths) {
    int64_t total = 0;
    for (size_t bag = 0; bag < given.size(); ++bag) {
      if (given[bag] < 0 || given[bag] > values)
        bad_input(place, "bag {} has the length {}, of {}; give each bag's length", bag, given[bag],
                  counted(values, "value"));
      total += given[bag];
    }
    if (total != values)
      bad_input(place, "they add up to {}, and the column has {}; make the two agree", total, counted(values, "value"));
    return given;
  }
  if (given.empty() && (values > 0 || form == BagBounds::Form::OffsetsAndEnd))
    bad_input(place, "it is empty; give the offset at which each bag starts, from 0");
  if (form == BagBounds::Form::Offsets) given.push_back(values);
  if (given[0] != 0) bad_input(place, "the first offset is {}; start the first bag at 0", given[0]);
  for (size_t i = 1; i < given.size(); ++i) {
    if (given[i] > values)
      bad_input(place, "offset {} is {}, past the column's {}; make the two agree", i, given[i],
                counted(values, "value"));
    if (given[i] < given[i - 1]) {
      bad_input(place, "offset {} is {}, and the one before it {}; give where each bag starts, in ascending order", i,
                given[i], given[i - 1]);
    }
    given[i - 1] = given[i] - given[i - 1];
  }
  if (given.back() != values) {
    bad_input(place, "the last offset is {}, and the column has {}; with include_last_offset, end with that number",
              given.back(), counted(values, "value"));
  }
  given.pop_back();
  return given;
}

std::string place_of_bounds(const DataFile& file, const BagBounds& bounds, const std::string& column) {
  return fmt::format("{}: {}, for {}", file.path.string(), quote(bounds.column), quote(column));
}

Reader open_arrays(const ArrayViews& views, const DataFile& file, const Wanted& wanted) {
  const auto open = std::make_shared<const ArrayFile>(file, wanted, views);
  return [open, &wanted, first = int64_t{0},
          first_values = Sizes(open->columns.size())]() mutable -> std::optional<Piece> {
    const int64_t rows = std::min(wanted.chunk_rows, open->samples - first);
    if (rows == 0) return std::nullopt;
    Piece piece{[=, &wanted] { return read_chunk(*open, wanted, first, rows, first_values); },
                static_cast<double>(first + rows) / static_cast<double>(open->samples), rows};
    for (size_t i = 0; i < first_values.size(); ++i) {
      const ArrayColumn& column = open->columns[i];
      for (int64_t bag = 0, bags = column.lengths ? column.per_sample() : 0; bag < rows * bags; ++bag)
        first_values[i] += column.lengths->length(first * bags + bag);
    }
    first += rows;
    return piece;
  };
}

}  // namespace shardwright
