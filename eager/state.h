// What the public handles stand for.
#pragma once

#include "eager/device.h"
#include "shardwright/eager.h"
#include "support/json_field.h"

namespace shardwright::eager {
namespace detail {

/// On the device, a node of a trace, or sparse. No two share a buffer.
struct TensorState {
  TensorType type;
  Buffer buffer = {};

  std::uint64_t trace = 0;
  NodeId node = {};
  // In the trace of a model: what the file calls it, or the variable that it is.
  std::string name = {};
  std::shared_ptr<VariableState> variable = {};

  Tensors parts = {};                  ///< Its ids and its rows.
  std::optional<double> largest = {};  ///< The magnitude of integers that came from the host.
};

struct VariableState {
  std::uint64_t number = 0;  ///< Never used twice.
  std::string name;
  std::optional<TensorType> type = {};
  std::optional<Tensor> value = {};
  /// Of one that is declared.
  Initializer initializer = {};
  std::string attributes = "{}";
  bool learns = true;
  bool in_module = false;
  bool is_table = false;  ///< It was declared as one, or has had a sparse gradient.

  /// The value outside any trace. A declared one is made now.
  const Tensor& current();
  /// Refuses a value of another type or shape.
  void check(const TensorType& other) const;
  std::string place() const;
};

}  // namespace detail

inline const TensorType& type_of(const Tensor& tensor) { return tensor.internals()->type; }
DType dtype_for(Type type);
/// "float32 [2, 3]"
std::string describe(const TensorType& type);

Tensor on_device(TensorType type, Buffer buffer);
/// The elements of one that is there.
void download(const Tensor& tensor, void* to);
Tensor sparse_tensor(TensorType type, Tensor ids, Tensor rows);

/// An int32 0. It may be made inside a trace, and outlives it.
Variable counter(std::string name);

/// Gives a variable without a value its shape, and values that are made when they are needed.
void declare(const Variable& variable, const Sizes& shape, const Initializer& initializer);

}  // namespace shardwright::eager
