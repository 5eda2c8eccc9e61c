#include "graph/layers/attribute.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace shardwright {

Attribute required(Attribute attribute) {
  attribute.is_required = true;
  return attribute;
}

Attribute sizing(Attribute attribute) {
  attribute.shapes_parameters = true;
  return attribute;
}

namespace schemas {

std::string integer(int64_t least, int64_t most) {
  return fmt::format(R"({{"type": "integer", "minimum": {}, "maximum": {}}})", least, most);
}

std::string number(double least, double most) {
  return fmt::format(R"({{"type": "number", "minimum": {}, "maximum": {}}})", least, most);
}

std::string words(const Names& choices) { return fmt::format(R"({{"enum": ["{}"]}})", fmt::join(choices, R"(", ")")); }

std::string list(const std::string& item, int64_t least, int64_t most) {
  return fmt::format(R"({{"type": "array", "items": {}, "minItems": {}, "maxItems": {}}})", item, least, most);
}

std::string either(const std::string& one, const std::string& other) {
  return fmt::format(R"({{"anyOf": [{}, {}]}})", one, other);
}

std::string axes() { return fmt::format(R"({{"type": "array", "items": {}, "uniqueItems": true}})", kAxis); }

std::string dims() { return list(either(words({"batch"}), integer(1, kMostElements)), 0, kMostAxes); }

}  // namespace schemas

int64_t read_axis(const Field& field, Expr x, int64_t added) {
  const int64_t axis = field.integer(-kInt32Max, kInt32Max);
  const int64_t rank = x.rank() + added;
  if (rank == 0) field.refuse("the input is a scalar, which has no axes");
  if (axis < -rank || axis >= rank) {
    field.refuse(fmt::format("the input has the shape {}, so choose an axis from {} to {}", to_string(x.dims()), -rank,
                             rank - 1));
  }
  return axis < 0 ? axis + rank : axis;
}

Sizes read_axes(const Field& list, Expr x) {
  Sizes axes;
  for (const Field& item : list.items()) {
    axes.push_back(read_axis(item, x));
    if (std::ranges::count(axes, axes.back()) > 1) list.refuse("name each axis once");
  }
  return axes;
}

int64_t read_fixed_axis(const Field& field, Expr x) {
  const int64_t axis = read_axis(field, x);
  if (x.dims()[axis].is_batch())
    field.refuse(fmt::format("that is the batch of {}, which cannot be cut or put in order, so choose another",
                             to_string(x.dims())));
  return axis;
}

Dims read_dims(const Field& list, std::optional<Dim> batch) {
  Dims dims;
  for (const Field& item : list.items()) {
    if (item.is_text()) item.one_of({"batch"});
    if (item.is_text() && !batch) item.refuse("eager tensors have no batch, so give its size");
    dims.push_back(item.is_text() ? *batch : Dim{item.integer(1, kMostElements)});
  }
  return dims;
}

const Choices<DType>& dtypes() {
  static const Choices<DType> kTypes = {
      {"float32", DType::Float32}, {"int32", DType::Int32}, {"int64", DType::Int64}, {"bool", DType::Bool}};
  return kTypes;
}

}  // namespace shardwright
