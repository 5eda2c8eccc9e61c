#include <algorithm>

#include "eager/trace.h"
#include "graph/layers/attribute.h"

namespace shardwright::eager {
namespace {

using TypePair = std::pair<Type, DType>;
constexpr std::array<TypePair, 4> kTypes = {{{Type::Bool, DType::Bool},
                                             {Type::Int32, DType::Int32},
                                             {Type::Int64, DType::Int64},
                                             {Type::Float32, DType::Float32}}};

const Tensor& part(const Tensor& tensor, size_t index) {
  if (!tensor.is_sparse())
    bad_input("", "a tensor of {} is not sparse, so it has no ids and rows", describe(type_of(tensor)));
  return tensor.internals()->parts[index];
}

Tensor computed(const Tensor& tensor) {
  return tensor.internals()->buffer ? tensor : Trace::of(tensor).evaluate(tensor);
}

}  // namespace

DType dtype_for(Type type) { return std::ranges::find(kTypes, type, &TypePair::first)->second; }

std::string describe(const TensorType& type) {
  return fmt::format("{}{} {}", type.sparse ? "sparse " : "", to_string(type.dtype), to_string(type.dims));
}

Tensor on_device(TensorType type, Buffer buffer) {
  return Tensor(std::make_shared<detail::TensorState>(detail::TensorState{std::move(type), std::move(buffer)}));
}

void download(const Tensor& tensor, void* to) {
  const auto bytes = static_cast<size_t>(tensor.size() * byte_width(type_of(tensor).dtype));
  if (bytes > 0)
    Device::get().client().download(computed(tensor).internals()->buffer, {static_cast<std::byte*>(to), bytes});
}

Tensor sparse_tensor(TensorType type, Tensor ids, Tensor rows) {
  return Tensor(std::make_shared<detail::TensorState>(
      detail::TensorState{.type = std::move(type), .parts = {std::move(ids), std::move(rows)}}));
}

Tensor::Tensor(Type type, const Shape& shape, const void* data, std::size_t count) {
  if (std::ssize(shape) > kMostAxes || std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      product(shape) != static_cast<int64_t>(count)) {
    bad_input("Tensor", "{} cannot have the shape {}; give at most {} sizes with that product",
              counted(static_cast<int64_t>(count), "value"), format_shape(shape), kMostAxes);
  }
  const TensorType own{dtype_for(type), fixed_dims(shape)};
  *this = on_device(own, Device::get().client().upload(data, stored_type(own), 0));
  if (type == Type::Int32) state_->largest = largest_integer(std::span(static_cast<const std::int32_t*>(data), count));
  if (type == Type::Int64) state_->largest = largest_integer(std::span(static_cast<const int64_t*>(data), count));
}

Type Tensor::type() const { return std::ranges::find(kTypes, state_->type.dtype, &TypePair::second)->first; }
Shape Tensor::shape() const {
  return collect(state_->type.dims, [](const Dim& dim) { return dim.per_sample == 1 ? kBatch : dim.size; });
}

int64_t Tensor::rank() const { return state_->type.rank(); }
int64_t Tensor::size() const { return state_->type.elements(); }
bool Tensor::is_sparse() const { return state_->type.sparse; }
Tensor Tensor::ids() const { return part(*this, 0); }
Tensor Tensor::rows() const { return part(*this, 1); }

void Tensor::expect_one_element() const {
  if (size() != 1)
    bad_input("item", "the tensor has the shape {}; use values() for more or fewer than one", format_shape(shape()));
}

std::size_t Tensor::readable_size() const {
  if (is_sparse())
    bad_input("values", "the tensor is {}; read its ids() and rows(), or its dense()", describe(state_->type));
  return size();
}

void Tensor::copy_to(void* data) const { eager::download(*this, data); }

void Tensor::wait() const {
  for (const Tensor& own : dense_parts({*this})) Device::get().client().await(computed(own).state_->buffer);
}

Tensor Tensor::dense() const {
  if (!is_sparse()) return *this;
  static const detail::Programs kPrograms;
  return kPrograms.call("", {*this}, [](const Tensors& in) {
    Trace& trace = *Trace::current();
    const Expr ids = trace.expr(in[0].ids());
    return Tensors{trace.wrap(densify(ids, trace.expr(in[0].rows()), in[0].shape()[0]))};
  })[0];
}

Tensor full(const Shape& shape, const Tensor& value) {
  if (contains(shape, 0)) return cast(Tensor(std::vector<float>{}, shape), value.type());
  return op("broadcast", {value}, {{"shape", shape}});
}

Tensor cast(const Tensor& x, Type type) { return op("cast", {x}, {{"dtype", word_for(dtypes(), dtype_for(type))}}); }

Tensor sparse(const Tensor& ids, const Tensor& rows, int64_t table_rows) {
  Shape leading = rows.shape();
  if (!leading.empty()) leading.pop_back();
  if (rows.rank() == 0 || leading != ids.shape()) {
    bad_input("sparse", "the ids have the shape {} and the rows {}; give a row for each id", format_shape(ids.shape()),
              format_shape(rows.shape()));
  }
  // It is the gradient of looking those ids up, which also checks them. That table is never made.
  static const detail::Programs kPrograms;
  return kPrograms.call(std::to_string(table_rows), {ids, rows}, [&](const Tensors& in) {
    return grad([&](const Tensors& table) { return embedding(table[0], in[0]); },
                {zeros({table_rows, rows.shape().back()})}, in[1]);
  })[0];
}

}  // namespace shardwright::eager
