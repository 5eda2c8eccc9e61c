// Samples from safetensors, .npy and .npz files, or from arrays in memory. A column is an array with the
// samples along its first axis, or for a bag `NAME.values` and `NAME.lengths`. In memory, a flat array may also be
// cut into bags by the offsets or lengths that its source names.
#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include <cstring>
#include <deque>
#include <numeric>

#include "data/formats/arrays/npz.h"
#include "data/formats/arrow.h"
#include "data/formats/formats.h"

namespace shardwright {
namespace {

constexpr int64_t kLengthsAtOnce = 1 << 20;
constexpr int64_t kUnpackedPieceBytes = 4 << 20, kLargestZippedSample = 16 << 20;

struct SampleArray : StoredArray {
  bool is_column_major = false;
  bool is_mapped = true;
  /// Of an array in a .npz file. Each piece unpacks its own part of that, which starts after `skipped` elements.
  std::shared_ptr<const ZipMember> member = {};
  int64_t skipped = 0;

  /// Where the element with that row-major index is stored.
  int64_t at(int64_t index) const { return is_column_major ? column_major_index(shape, index) : index - skipped; }

  int64_t length(int64_t index) const { return integer(at(index)).value_or(kInt64Max); }

  void release(int64_t first, int64_t count) const {
    if (!is_mapped) return;
    if (is_column_major) std::tie(first, count) = std::pair(0, product(shape));
    release_window(data, first * width, count * width);
  }
};

struct ArrayColumn {
  SampleArray values;
  std::optional<SampleArray> lengths;
  int64_t position = -1;        ///< The one element of each sample that is wanted.
  int64_t longest = kInt32Max;  ///< Of the bags.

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

/// The sum of the lengths of `count` bags.
int64_t total_length(const ArrayColumn& column, int64_t first, int64_t count) {
  const SampleArray& lengths = *column.lengths;
  int64_t total = 0;
  for (int64_t bag = first; bag < first + count; ++bag) {
    const int64_t length = lengths.length(bag);
    if (length < 0 || length > column.longest) {
      bad_input(
          lengths.place,
          R"(bag {} has the length {}, and the input holds from 0 to {}; shorten the bag, make the input longer, or give its source a "truncate")",
          bag, length, column.longest);
    }
    total += length;
    if ((bag - first + 1) % kLengthsAtOnce == 0) lengths.release(first, bag - first);
  }
  return total;
}

void check_total(const SampleArray& values, int64_t total, bool is_of_all) {
  if (values.shape.size() == 1 && (is_of_all ? total == values.shape[0] : total <= values.shape[0])) return;
  bad_input(values.place,
            "it has the shape {}, and the lengths add up to {}{}; save one flat array of that many values",
            format_shape(values.shape), total, is_of_all ? "" : " or more");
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
    if (file.format == DataFile::Format::Npz) add_npz(file.path, wanted);
    for (const auto& [name, path] : file.arrays) {
      if (arrays_.contains(name)) continue;
      const std::string_view bytes = mapped_.emplace_back(path).bytes();
      if (bytes.starts_with("PK")) {
        add_npz(path, wanted);
        continue;
      }
      const auto [array, is_column_major] = read_npy(bytes, path.string());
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
  void add_npz(const Path& path, const Wanted& wanted) {
    const Names read = wanted_arrays(wanted);
    for (const auto& [name, member] : npz_members(path)) {
      // The others may be of any type. Only a message needs their names.
      arrays_.try_emplace(name);
      if (!std::ranges::binary_search(read, name)) continue;
      arrays_[name] = {npz_header(member, path.string() + ": " + quote(name)).array, false, false,
                       std::make_shared<const ZipMember>(member)};
    }
  }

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
    // Criteo's .npz files have their ids as float64. Each such id is checked to be whole and exact.
    check_type(column.values, expected && !column.values.member ? expected->dtype : DType::Float32);
    if (column.position >= 0) expected.reset();
    if (expected) {
      column.longest = expected->shape.empty() ? 1 : expected->shape.back();
      if (column.lengths && !expected->shape.empty()) expected->shape.pop_back();
      check_shape(by_sample, expected->shape);
    }
    if (by_sample.shape.empty() || column.position >= column.per_sample())
      bad_input(by_sample.place, "it has the shape {}, so a sample has no {}; check the source's column",
                format_shape(by_sample.shape), quote(name));
    if (column.lengths) {
      check_type(by_sample, DType::Int64);
      // Those of a .npz file are checked as they are unpacked.
      const bool is_known = !by_sample.member || by_sample.shape[0] == 0;
      check_total(column.values, is_known ? total_length(column, 0, product(by_sample.shape)) : 0, is_known);
    }
    if (by_sample.member && product({column.per_sample(), by_sample.width}) > kLargestZippedSample)
      bad_input(by_sample.place,
                "it has the shape {}, so a sample is larger than the limit of {}; put the samples first",
                format_shape(by_sample.shape), format_bytes(kLargestZippedSample));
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
  const auto widen = [&]<typename Stored>(Stored /*type*/, auto& to) {
    to.resize(count);
    const auto copy = [count, data = array.data, out = to.data()](auto place_of) {
      for (int64_t i = 0; i < count; ++i) {
        Stored value;
        std::memcpy(&value, data + place_of(i) * sizeof value, sizeof value);
        out[i] = value;
      }
    };
    // Adjacent values have a loop of their own, which is vectorized.
    if (step == 1 && !array.is_column_major) return copy([start = array.at(first)](int64_t i) { return start + i; });
    copy([&](int64_t i) { return array.at(first + i * step); });
  };
  if (array.kind == StoredArray::Kind::Float && array.width == 4) {
    column.kind = Datum::Kind::Real;
    widen(float{}, column.reals);
  } else if (array.kind == StoredArray::Kind::Signed && array.width == 4) {
    column.kind = Datum::Kind::Signed;
    widen(std::int32_t{}, column.integers);
  } else if (array.is_float() && array.width == 8) {
    column.kind = Datum::Kind::Real;
    widen(double{}, column.reals);
  } else if (array.is_float()) {
    column.kind = Datum::Kind::Real;
    column.reals.resize(count);
    for (int64_t i = 0; i < count; ++i) column.reals[i] = array.real(array.at(first + i * step));
  } else {
    column.kind = array.kind == StoredArray::Kind::Signed ? Datum::Kind::Signed : Datum::Kind::Unsigned;
    if (array.width == 8) widen(std::uint64_t{}, column.integers);
    column.integers.resize(count);
    for (int64_t i = 0; i < count && array.width < 8; ++i)
      column.integers[i] = *array.integer(array.at(first + i * step));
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

Chunk read_chunk(const std::vector<ArrayColumn>& columns, const Wanted& wanted, int64_t first_row, int64_t rows,
                 const Sizes& first_values) {
  Chunk chunk{.lines = Sizes(rows)};
  std::iota(chunk.lines.begin(), chunk.lines.end(), first_row);
  arrow::FieldVector fields;
  arrow::ArrayVector kept;
  for (size_t i = 0; i < columns.size(); ++i) {
    const ArrayColumn& source = columns[i];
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
  for (const ArrayColumn& source : columns)
    source.by_sample().release(first_row * source.per_sample(), rows * source.per_sample());
  if (!kept.empty()) chunk.kept = arrow::RecordBatch::Make(arrow::schema(fields), rows, kept);
  return chunk;
}

class ArrayReader {
 public:
  ArrayReader(const DataFile& file, const Wanted& wanted, const ArrayViews& views)
      : file_(std::make_shared<const ArrayFile>(file, wanted, views)),
        wanted_(wanted),
        most_rows_(wanted.chunk_rows),
        first_values_(file_->columns.size()) {
    for (const ArrayColumn& column : file_->columns) {
      if (!column.by_sample().member) continue;
      const int64_t bytes = std::max<int64_t>(column.per_sample() * column.by_sample().width, 1);
      most_rows_ = std::min(most_rows_, ceil_div(kUnpackedPieceBytes, bytes));
    }
  }

  std::optional<Piece> next() {
    const int64_t first = first_, rows = std::min(most_rows_, file_->samples - first);
    if (rows <= 0) return std::nullopt;
    first_ += rows;
    const auto part = std::make_shared<Part>(Part{file_, file_->columns, first_values_});
    for (size_t i = 0; i < first_values_.size(); ++i) {
      ArrayColumn& column = part->columns[i];
      const int64_t each = column.per_sample();
      unpack(column.lengths ? *column.lengths : column.values, false, first * each, rows, *part);
      if (!column.lengths) continue;
      const int64_t total = total_length(column, first * each, rows * each);
      check_total(column.values, first_values_[i] + total, first_ == file_->samples);
      unpack(column.values, true, first_values_[i], total, *part);
      first_values_[i] += total;
    }
    return Piece{[=, &wanted = wanted_] { return read_chunk(part->columns, wanted, first, rows, part->first_values); },
                 static_cast<double>(first_) / static_cast<double>(file_->samples), rows};
  }

 private:
  /// An array, and whether it is read as the values of bags.
  using Use = std::pair<const ZipMember*, bool>;

  struct Part {
    std::shared_ptr<const ArrayFile> file;
    std::vector<ArrayColumn> columns;
    Sizes first_values;
    std::map<Use, std::string> unpacked = {};
  };

  void unpack(SampleArray& array, bool is_ragged, int64_t skipped, int64_t count, Part& part) {
    if (!array.member) return;
    const Use use(array.member.get(), is_ragged);
    const auto [bytes, is_new] = part.unpacked.try_emplace(use);
    if (is_new) bytes->second = streams_.try_emplace(use, *array.member, array.place).first->second.next(count);
    array.data = bytes->second.data();
    array.skipped = skipped;
  }

  std::shared_ptr<const ArrayFile> file_;
  const Wanted& wanted_;
  int64_t most_rows_, first_ = 0;
  Sizes first_values_;
  std::map<Use, NpzStream> streams_;
};

}  // namespace

Reader open_arrays(const ArrayViews& views, const DataFile& file, const Wanted& wanted) {
  return [reader = std::make_shared<ArrayReader>(file, wanted, views)] { return reader->next(); };
}

}  // namespace shardwright
