#include "serving/protocol/values.h"

#include <cstring>

#include "arrays/safetensors.h"

namespace shardwright::serving {
namespace {

using TypeKind = Datatype::Kind;

Column column_of_type(const Datatype& type) {
  if (type.kind == TypeKind::Bytes) return {};
  if (type.kind == TypeKind::Boolean) return {.kind = Datum::Kind::Unsigned, .type = Datum::Type::Boolean};
  if (type.kind == TypeKind::Bfloat) return {.kind = Datum::Kind::Real, .precision = kBfloatPrecision};
  if (type.kind != TypeKind::Float)
    return {.kind = type.kind == TypeKind::Unsigned && type.width == 8 ? Datum::Kind::Unsigned : Datum::Kind::Signed};
  const int precision = type.width == 8 ? kDoublePrecision : (type.width == 4 ? kFloatPrecision : kHalfPrecision);
  return {.kind = Datum::Kind::Real, .precision = static_cast<std::uint8_t>(precision)};
}

class JsonValues {
 public:
  JsonValues(const RequestTensor& tensor, Unescaped& room)
      : tensor_(tensor), type_(*tensor.type), json_(*tensor.data), room_(room), column_(column_of_type(type_)) {}

  Column read() && {
    // The shape alone must not make it take memory.
    const size_t room = std::min<size_t>(count_, json_.bytes_left() / 2);
    if (column_.kind == Datum::Kind::Text) {
      column_.texts.reserve(room);
      read_all([this] { read_text(); });
    } else if (column_.kind == Datum::Kind::Real) {
      column_.reals.reserve(room);
      read_all([this] { read_real(); });
    } else {
      column_.integers.reserve(room);
      read_all([this] { read_integer(); });
    }
    if (!column_.nulls.empty()) column_.nulls.resize(count_);
    return std::move(column_);
  }

 private:
  template <typename Read>
  void read_all(Read read_one) {
    if (tensor_.shape.size() > 1 && json_.starts_nested_list()) return read_nested(0, read_one);
    json_.items([&] {
      if (done_ == count_) refuse_count("more");
      read_one();
      ++done_;
    });
    if (done_ < count_) refuse_count(format_count(done_));
  }

  template <typename Read>
  void read_nested(size_t axis, Read read_one) {
    const int64_t size = tensor_.shape[axis], first = done_;
    const auto refuse_list = [&](const std::string& has) {
      refuse(400, "{}: it has {}, and its shape {} needs a list of {}; correct it, or pad short bags with -1",
             axis == 0 ? tensor_.place() : place_of_element(tensor_, first), has, format_shape(tensor_.shape), size);
    };
    if (json_.peek() != '[') refuse_list(json_.shown());
    int64_t seen = 0;
    json_.items([&] {
      if (seen++ == size) refuse_list("a longer list");
      if (axis + 1 < tensor_.shape.size()) return read_nested(axis + 1, read_one);
      read_one();
      ++done_;
    });
    if (seen < size) refuse_list(fmt::format("a list of {}", seen));
  }

  void read_text() {
    if (json_.peek() == '"') return column_.texts.push_back(json_.text(room_));
    if (!json_.take_word("null")) refuse_value();
    column_.texts.emplace_back();
  }

  void read_real() {
    double number = NAN;
    if (!json_.take_word("null") && !json_.take_number(number)) refuse_value();
    // One that is too large stays as it is, for the transforms to clamp or to refuse.
    const bool narrows = type_.width < 8 && std::abs(number) <= std::numeric_limits<float>::max();
    column_.reals.push_back(narrows ? static_cast<float>(number) : number);
  }

  void read_integer() {
    std::uint64_t bits = 0;
    if (json_.take_word("null")) {
      column_.nulls.resize(done_ + 1);
      column_.nulls.back() = true;
    } else if (type_.kind == TypeKind::Boolean) {
      bits = json_.take_word("true") ? 1 : 0;
      if (bits == 0 && !json_.take_word("false")) refuse_value();
    } else if (type_.kind == TypeKind::Unsigned) {
      if (!json_.take_number(bits)) refuse_value();
      if (type_.width < 8 && bits >> (8 * type_.width) != 0) refuse_value(quote(std::to_string(bits)));
    } else {
      int64_t number = 0;
      if (!json_.take_number(number)) refuse_value();
      if (const int64_t sign = number >> (8 * type_.width - 1); sign != 0 && sign != -1)
        refuse_value(quote(std::to_string(number)));
      bits = static_cast<std::uint64_t>(number);
    }
    column_.integers.push_back(bits);
  }

  [[noreturn]] void refuse_value() { refuse_value(json_.shown()); }
  [[noreturn]] void refuse_value(const std::string& value) const {
    refuse(400, R"({}: it has {}, which is no {}; correct the value, or the "datatype")",
           place_of_element(tensor_, done_), value, type_.name);
  }
  [[noreturn]] void refuse_count(const std::string& has) const {
    refuse(400, R"({}: its shape {} needs {}, and its "data" has {}; make the two agree)", tensor_.place(),
           format_shape(tensor_.shape), counted(count_, "value"), has);
  }

  const RequestTensor& tensor_;
  const Datatype& type_;
  JsonCursor json_;
  Unescaped& room_;
  Column column_;
  int64_t count_ = product(tensor_.shape);
  int64_t done_ = 0;
};

/// Each follows its length.
void read_binary_texts(const RequestTensor& tensor, int64_t count, Column& column) {
  std::string_view rest = tensor.bytes;
  for (int64_t i = 0; i < count; ++i) {
    std::uint32_t length = 0;
    if (rest.size() >= sizeof length) std::memcpy(&length, rest.data(), sizeof length);
    if (rest.size() < sizeof length + length) {
      refuse(400, "{}: the binary data ends within it; write each text after its length in 4 bytes",
             place_of_element(tensor, i));
    }
    column.texts.push_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  if (!rest.empty()) {
    refuse(400, "{}: its shape {} needs {}, and its binary data has {} more; make the two agree", tensor.place(),
           format_shape(tensor.shape), counted(count, "text"), counted(std::ssize(rest), "byte"));
  }
}

template <typename Stored, typename Wide>
void widen_all(std::string_view bytes, std::vector<Wide>& to) {
  to.resize(bytes.size() / sizeof(Stored));
  for (size_t i = 0; i < to.size(); ++i) {
    Stored value;
    std::memcpy(&value, bytes.data() + i * sizeof value, sizeof value);
    to[i] = static_cast<Wide>(value);  // NOLINT(bugprone-signed-char-misuse): INT8 has a sign.
  }
}

template <typename Signed>
void widen_integers(const RequestTensor& tensor, Column& column) {
  if (tensor.type->kind == TypeKind::Signed) return widen_all<Signed>(tensor.bytes, column.integers);
  widen_all<std::make_unsigned_t<Signed>>(tensor.bytes, column.integers);
}

void read_binary_reals(const RequestTensor& tensor, int64_t count, Column& column) {
  if (tensor.type->width == 8) return widen_all<double>(tensor.bytes, column.reals);
  if (tensor.type->width == 4) return widen_all<float>(tensor.bytes, column.reals);
  const ArrayView view(tensor.type->kind == TypeKind::Bfloat ? "BF16" : "F16", {count},
                       std::as_bytes(std::span(tensor.bytes)));
  const StoredArray array = stored_array(view, tensor.place());
  for (int64_t i = 0; i < count; ++i) column.reals.push_back(array.real(i));
}

Column read_binary(const RequestTensor& tensor) {
  const Datatype& type = *tensor.type;
  const int64_t count = product(tensor.shape), bytes = product({count, type.width});
  Column column = column_of_type(type);
  if (type.kind == TypeKind::Bytes) {
    read_binary_texts(tensor, count, column);
    return column;
  }
  if (std::ssize(tensor.bytes) != bytes) {
    refuse(400, R"({}: its shape {} needs {} of {}, and its "binary_data_size" is {}; make the two agree)",
           tensor.place(), format_shape(tensor.shape), counted(bytes, "byte"), type.name, tensor.bytes.size());
  }
  if (column.kind == Datum::Kind::Real) {
    read_binary_reals(tensor, count, column);
  } else if (type.width <= 2) {
    type.width == 1 ? widen_integers<std::int8_t>(tensor, column) : widen_integers<std::int16_t>(tensor, column);
  } else {
    type.width == 4 ? widen_integers<std::int32_t>(tensor, column) : widen_integers<int64_t>(tensor, column);
  }
  for (int64_t i = 0; i < count && type.kind == TypeKind::Boolean; ++i) {
    if (column.integers[i] > 1)
      refuse(400, "{}: it has the byte {}, which is no BOOL; give 0 or 1", place_of_element(tensor, i),
             column.integers[i]);
  }
  return column;
}

}  // namespace

Column read_values(const RequestTensor& tensor, Unescaped& room) {
  return tensor.data ? JsonValues(tensor, room).read() : read_binary(tensor);
}

std::string place_of_element(const RequestTensor& tensor, int64_t element) {
  const int64_t of_a_row = product({tensor.shape.begin() + 1, tensor.shape.end()});
  return fmt::format("the request: row {}, column {}", element / std::max<int64_t>(of_a_row, 1), quote(tensor.name));
}

}  // namespace shardwright::serving
