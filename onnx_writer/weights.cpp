#include "onnx_writer/weights.h"

#include <algorithm>
#include <cstring>

#include "checkpoint/store.h"
#include "graph/bfloat16.h"
#include "onnx_writer/random.h"
#include "support/interrupt.h"
#include "support/json.h"

namespace shardwright::onnx {
namespace {

/// Makes the bytes of `count` elements of an array, from the element `first` on. They are whole rows.
using Recode = std::function<void(const StoredArray& array, int64_t first, int64_t count, char* to)>;

const StoredArray& array_named(const SafetensorsFile& file, const std::string& name, const Sizes& shape) {
  const StoredArray* array = file.find(name);
  if (array == nullptr)
    bad_input(file.place(), "{} is missing, and the outputs need it; export weights that have it", quote(name));
  ensure(product(array->shape) == product(shape), "an exported weight has the wrong shape");
  return *array;
}

/// `zeros` elements of zero, and then the array, which is read in windows of whole runs of `run` elements.
Content streamed(Element type, Sizes shape, int64_t zeros, const StoredArray* array, int64_t run, Recode recode) {
  constexpr int64_t kWindowElements = 1 << 18;
  const auto write = [=, recode = std::move(recode)](const Sink& sink) {
    std::string bytes(zeros * element_bytes(type), '\0');
    sink(bytes);
    const int64_t all = array == nullptr ? 0 : product(array->shape), window = round_up(kWindowElements, run);
    for (int64_t first = 0; first < all; first += window) {
      allow_interrupt();
      const int64_t count = std::min(window, all - first);
      bytes.resize(count * element_bytes(type));
      recode(*array, first, count, bytes.data());
      release_window(array->data, first * array->width, count * array->width);
      sink(bytes);
    }
  };
  return {type, std::move(shape), write};
}

void as_stored(const StoredArray& array, int64_t first, int64_t count, char* to) {
  std::memcpy(to, array.data + first * array.width, count * array.width);
}

void as_floats(const StoredArray& array, int64_t first, int64_t count, char* to) {
  array.read_floats(first, count, reinterpret_cast<float*>(to));
}

void as_bfloat16(const StoredArray& array, int64_t first, int64_t count, char* to) {
  std::vector<float> values(count);
  array.read_floats(first, count, values.data());
  std::ranges::transform(values, reinterpret_cast<std::uint16_t*>(to), [](float x) { return to_bfloat16(x); });
}

void as_int64(const StoredArray& array, int64_t first, int64_t count, char* to) {
  for (int64_t i = 0; i < count; ++i) reinterpret_cast<int64_t*>(to)[i] = array.integer(first + i).value();
}

/// The low nibbles get the first half of a row, and the high ones the second, so that decoding need not interleave.
void as_halves(const StoredArray& array, int64_t first, int64_t count, char* to) {
  const int64_t half = array.shape.back();
  for (int64_t start = 0; start < count; start += half) {
    const auto* row = reinterpret_cast<const std::uint8_t*>(array.data) + first + start;
    const auto code = [&](int64_t column) { return row[column / 2] >> (column % 2 * 4) & 0xf; };
    for (int64_t i = 0; i < half; ++i) to[start + i] = static_cast<char>(code(i) | code(half + i) << 4);
  }
}

Value float_weight(Builder& builder, const SafetensorsFile& file, const std::string& name, const Sizes& shape) {
  return builder.weight(name, streamed(Element::Float, shape, 0, &array_named(file, name, shape), 1, as_floats));
}

/// The initial values of a table of which the file has only the rows that were touched.
std::optional<InitialRows> untouched_rows(const SafetensorsFile& file, const std::string& table) {
  const std::optional<std::string> text = file.metadata(kRowSets);
  if (!text) return std::nullopt;
  const std::shared_ptr<Json> list = parse_json(*text, file.place());
  for (const RowSet& set : read_row_sets(Field(*list, file.place()))) {
    const auto member = std::ranges::find(set.members, table, &RowSet::Member::name);
    if (member != set.members.end()) return member->initial;
  }
  return std::nullopt;
}

}  // namespace

Value dense_weight(Builder& builder, const SafetensorsFile& file, const Parameter& parameter) {
  return float_weight(builder, file, parameter.name, parameter.shape);
}

StoredTable::StoredTable(Builder& builder, const SafetensorsFile& file, const Table& table)
    : builder_(builder), table_(table), untouched_(untouched_rows(file, table.name)) {
  if (!table.keyed && !untouched_) {
    add_rows(file, table.rows());
    return;
  }
  const std::string name = table.keyed ? KeyTensors(table.name).keys : RowSet::ids_of(table.name);
  const StoredArray* keys = file.find(name);
  key_count_ = keys == nullptr ? 0 : product(keys->shape);
  keys_ = builder.weight(name, streamed(Element::Int64, {key_count_}, 0, keys, 1, as_int64));
  add_rows(file, key_count_);
  if (const std::string unknown = unknown_tensors(table)[0].name; table.keyed && file.find(unknown) != nullptr)
    unknown_ = float_weight(builder, file, unknown, {table.width()});
}

void StoredTable::add_rows(const SafetensorsFile& file, int64_t count) {
  const auto add = [&](const char* ending, Element type, int64_t width, const Recode& recode) {
    const std::string name = table_.name + ending;
    const StoredArray* array = count == 0 ? nullptr : &array_named(file, name, {count, width});
    return builder_.weight(name, streamed(type, {count + 1, width}, width, array, width, recode));
  };
  const auto has_codes = [&](const char* ending) {
    const StoredArray* codes = file.find(table_.name + ending);
    return codes != nullptr && codes->dtype == "U8";
  };
  const int64_t width = table_.width();
  if (has_codes("/int8") || has_codes("/int4")) {
    form_ = has_codes("/int8") ? Form::Int8 : Form::Int4;
    rows_ = form_ == Form::Int8 ? add("/int8", Element::UInt8, width, as_stored)
                                : add("/int4", Element::UInt8, ceil_div(width, 2), as_halves);
    scales_ = add("/scale", Element::Float, 1, as_floats);
    offsets_ = add("/offset", Element::Float, 1, as_floats);
    return;
  }
  const StoredArray* plain = file.find(table_.name);
  if (table_.bfloat16 || (plain != nullptr && plain->kind == StoredArray::Kind::Bfloat)) form_ = Form::Bfloat16;
  rows_ =
      form_ == Form::Float ? add("", Element::Float, width, as_floats) : add("", Element::Bfloat16, width, as_bfloat16);
}

Value StoredTable::decode(Value positions) const {
  std::string label = builder_.set_label(out_of_range());
  const Value stored = gather(rows_, positions);
  const bool has_codes = form_ == Form::Int8 || form_ == Form::Int4;
  const Values numbers = has_codes ? Values{gather(scales_, positions), gather(offsets_, positions)} : Values{};
  builder_.set_label(std::move(label));

  Value values = cast(stored, Element::Float);
  if (form_ == Form::Int4) {
    const Value high = call("Floor", {values * (1.0 / 16)});
    values = concat({values - high * 16, high}, -1);
    if (table_.width() % 2 != 0) values = slice(values, -1, 0, table_.width());
  }
  return has_codes ? values * numbers[0] + numbers[1] : values;
}

std::string StoredTable::out_of_range() const {
  return fmt::format("an id is out of range: the table {} has {}, and padding is -1", quote(table_.name),
                     counted(table_.rows(), "row"));
}

Value StoredTable::find(Value keys) const {
  if (key_count_ == 0) return keys * 0;
  const Value position = last_not_above(keys_, key_count_, keys);
  return where(equal(gather(keys_, position), keys), position + 1, 0);
}

Value StoredTable::read_plain(Value ids) const {
  if (table_.rows() >= kInt32Max) ids = cast(ids, Element::Int64);
  // Gather would count a negative id from the end, so that is sent past the end.
  return decode(where(ids < -1, table_.rows() + 1, ids + 1));
}

Value StoredTable::read_keyed(Value keys) const {
  const Value positions = find(keys), rows = decode(positions);
  if (!unknown_) return rows;
  const Value is_unknown = equal(positions, 0) & !equal(keys, -1);
  return rows + unsqueeze(cast(is_unknown, Element::Float), -1) * *unknown_;
}

Value StoredTable::read_sparse(Value ids) const {
  ids = unless((ids < -1) | (ids >= table_.rows()), out_of_range(), ids);
  const Value positions = find(ids), is_untouched = equal(positions, 0) & (ids >= 0);
  const Value places = transpose(builder_.add("NonZero", {is_untouched}, Element::Int64), {1, 0});
  const Value initial = initial_values(*untouched_, call("GatherND", {ids, places}), table_.width());
  return call("ScatterND", {decode(positions), places, initial});
}

Value StoredTable::read(Value ids) const {
  const Value wide = cast(ids, Element::Int64);
  const Value rows = table_.keyed ? read_keyed(wide) : (untouched_ ? read_sparse(wide) : read_plain(ids));
  const bool is_rounded = form_ == Form::Bfloat16 && !unknown_ && !untouched_;
  return table_.bfloat16 && !is_rounded ? nearest_bfloat16(rows) : rows;
}

Value quantized(Value rows, const std::optional<Quantization>& quantization) {
  if (!quantization) return rows;
  const Quantization& levels = *quantization;
  const Value place = (minimum(maximum(rows, levels.lower), levels.upper) - levels.lower) * levels.levels_per_unit();
  // Adding a half first could round up what is just below one.
  const Value below = call("Floor", {place});
  return (below + cast(place - below >= 0.5, Element::Float)) * levels.spacing() + levels.lower;
}

}  // namespace shardwright::onnx
