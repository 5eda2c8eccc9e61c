#include "arrays/safetensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "graph/bfloat16.h"
#include "support/json.h"
#include "support/json_field.h"

namespace shardwright {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Kind = StoredArray::Kind;
constexpr int64_t kLengthBytes = 8;

template <typename T>
T load(const char* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

float half_to_float(std::uint16_t bits) {
  const int exponent = bits >> 10 & 0x1f;
  const int fraction = bits & 0x3ff;
  float magnitude =
      std::ldexp(static_cast<float>(exponent == 0 ? fraction : fraction + 0x400), std::max(exponent, 1) - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::pair<Kind, int64_t> element_of(const std::string& dtype) {
  static const std::map<std::string, std::pair<Kind, int64_t>> kTypes = {
      {"BOOL", {Kind::Unsigned, 1}}, {"U8", {Kind::Unsigned, 1}},  {"U16", {Kind::Unsigned, 2}},
      {"U32", {Kind::Unsigned, 4}},  {"U64", {Kind::Unsigned, 8}}, {"I8", {Kind::Signed, 1}},
      {"I16", {Kind::Signed, 2}},    {"I32", {Kind::Signed, 4}},   {"I64", {Kind::Signed, 8}},
      {"F16", {Kind::Float, 2}},     {"F32", {Kind::Float, 4}},    {"F64", {Kind::Float, 8}},
      {"BF16", {Kind::Bfloat, 2}}};
  const auto found = kTypes.find(dtype);
  return found == kTypes.end() ? std::pair(Kind::Unreadable, int64_t{0}) : found->second;
}

const Choices<DType>& stored_names() {
  static const Choices<DType> kNames = {{"BOOL", DType::Bool},   {"I32", DType::Int32},  {"I64", DType::Int64},
                                        {"F32", DType::Float32}, {"U32", DType::UInt32}, {"U64", DType::UInt64},
                                        {"U16", DType::UInt16}};
  return kNames;
}

StoredArray read_entry(const Field& entry, std::string_view payload) {
  const std::string dtype = entry.required("dtype").text();
  const auto [kind, width] = element_of(dtype);
  const Sizes shape = entry.required("shape").integers(0, kInt64Max);
  const Sizes offsets = entry.required("data_offsets").integers(0, kInt64Max);
  if (offsets.size() != 2 ||
      (kind != Kind::Unreadable && offsets[1] - offsets[0] != product({product(shape), width}))) {
    entry.required("data_offsets")
        .refuse(fmt::format("that is not the size of {} {}, so the file is damaged: write it again", dtype,
                            format_shape(shape)));
  }
  if (offsets[1] > std::ssize(payload) || offsets[0] > offsets[1]) {
    bad_input(
        entry.place(),
        "the file is truncated: this array ends at byte {} of the data, and there are {}; copy or write the file again",
        format_count(offsets[1]), format_count(std::ssize(payload)));
  }
  return {entry.place(), dtype, kind, width, shape, payload.data() + offsets[0]};
}

}  // namespace

std::optional<int64_t> StoredArray::integer(int64_t index) const {
  const bool is_signed = kind == Kind::Signed;
  const auto widened = [&]<typename T>(T /*type*/) {
    return is_signed ? int64_t{load<T>(data, index)} : int64_t{load<std::make_unsigned_t<T>>(data, index)};
  };
  if (width == 1) return widened(std::int8_t{});
  if (width == 2) return widened(std::int16_t{});
  if (width == 4) return widened(std::int32_t{});
  const auto value = load<int64_t>(data, index);
  return is_signed || value >= 0 ? std::optional(value) : std::nullopt;
}

void StoredArray::read_floats(int64_t index, int64_t count, float* out) const {
  if (kind == Kind::Float && width == 4) {
    std::memcpy(out, data + index * width, count * width);
    return;
  }
  if (kind == Kind::Bfloat) {
    const char* from = data;
    for (int64_t i = 0; i < count; ++i) out[i] = from_bfloat16(load<std::uint16_t>(from, index + i));
    return;
  }
  for (int64_t i = index; i < index + count; ++i) {
    if (is_integer()) {
      const std::optional<int64_t> value = integer(i);
      *out++ = value ? static_cast<float>(*value) : static_cast<float>(load<std::uint64_t>(data, i));
    } else {
      *out++ = width == 2 ? half_to_float(load<std::uint16_t>(data, i)) : static_cast<float>(load<double>(data, i));
    }
  }
}

int64_t stored_width(const std::string& dtype) { return element_of(dtype).second; }

std::string stored_name(DType dtype) { return word_for(stored_names(), dtype); }

DType dtype_named(const std::string& stored) {
  const auto found = std::ranges::find(stored_names(), stored, &Choices<DType>::value_type::first);
  ensure(found != stored_names().end(), "no device takes that type");
  return found->second;
}

StoredArray stored_array(const ArrayView& view, const std::string& place) {
  const auto [kind, width] = element_of(view.dtype);
  if (kind == Kind::Unreadable)
    bad_input(place, "its type, {}, is not known; give integers or floats", quote(view.dtype));
  if (std::ranges::any_of(view.shape, [](int64_t size) { return size < 0; }) ||
      product({product(view.shape), width}) != std::ssize(view.bytes)) {
    bad_input(place, "it has {}, which do not make the shape {}; correct either",
              counted(std::ssize(view.bytes) / width, "element"), format_shape(view.shape));
  }
  return {place, view.dtype, kind, width, view.shape, reinterpret_cast<const char*>(view.bytes.data())};
}

double StoredArray::real(int64_t index) const {
  if (kind == Kind::Float && width == 8) return load<double>(data, index);
  float value = 0;
  read_floats(index, 1, &value);
  return value;
}

SafetensorsFile::SafetensorsFile(const Path& path) : place_(path.string()), file_(std::make_shared<MappedFile>(path)) {
  const std::string_view bytes = file_->bytes();
  if (std::ssize(bytes) <= kLengthBytes)
    bad_input(place_, "the file is truncated: it has only {}; copy or write it again",
              counted(std::ssize(bytes), "byte"));
  const auto length = load<std::uint64_t>(&bytes.front(), 0);
  if (bytes[kLengthBytes] != '{' || length >> 32 != 0) {
    bad_input(place_,
              "it is not a safetensors file; save the arrays as one, for example with safetensors.numpy.save_file");
  }
  if (length > bytes.size() - kLengthBytes) {
    bad_input(place_, "the file is truncated: its header needs {} bytes, and it has {}; copy or write it again",
              length + kLengthBytes, bytes.size());
  }
  const std::shared_ptr<Json> header = parse_json(bytes.substr(kLengthBytes, length), place_ + ": header");
  for (const auto& [name, entry] : Field(*header, place_).members()) {
    if (name != "__metadata__") {
      arrays_.emplace(name, read_entry(entry.at(place_ + ": " + quote(name)), bytes.substr(kLengthBytes + length)));
    } else if (!entry.is_null()) {
      for (const auto& [key, value] : entry.members()) metadata_.emplace(key, value.text());
    }
  }
}

const StoredArray* SafetensorsFile::find(const std::string& name) const {
  const auto found = arrays_.find(name);
  return found == arrays_.end() ? nullptr : &found->second;
}

std::optional<std::string> SafetensorsFile::metadata(const std::string& key) const {
  const auto found = metadata_.find(key);
  return found == metadata_.end() ? std::nullopt : std::optional(found->second);
}

std::pair<std::string, std::map<std::string, int64_t>> SafetensorsWriter::header(
    const std::vector<Entry>& entries, std::map<std::string, std::string> metadata) {
  metadata.emplace("shardwright_format", std::to_string(kArrayFileFormat));
  Json header = {{"__metadata__", metadata}};
  std::map<std::string, int64_t> offsets;
  int64_t size = 0;
  // The widest types go first, so that every array is aligned.
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const Entry& entry : entries) {
      if (stored_width(entry.dtype) != width) continue;
      const int64_t start = offsets[entry.name] = size;
      size += product(entry.shape) * width;
      append_member(header, entry.name,
                    {{"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {start, size}}});
    }
  }
  std::string text = one_line(header);
  text.resize(round_up(std::ssize(text), 8), ' ');
  const int64_t length = std::ssize(text);
  for (auto& offset : offsets) offset.second += kLengthBytes + length;
  return {std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text, std::move(offsets)};
}

SafetensorsWriter::SafetensorsWriter(const Path& path, const std::vector<Entry>& entries,
                                     std::map<std::string, std::string> metadata) {
  std::string start;
  std::tie(start, offsets_) = header(entries, std::move(metadata));
  int64_t size = std::ssize(start);
  for (const Entry& entry : entries) size += product(entry.shape) * stored_width(entry.dtype);
  start.copy(file_.emplace(path, size).bytes().data(), start.size());
}

}  // namespace shardwright
