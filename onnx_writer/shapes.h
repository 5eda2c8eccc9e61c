// Shapes in which the batch is known only at run time.
#pragma once

#include "onnx_writer/formulas.h"

namespace shardwright::onnx {

class Shapes {
 public:
  /// `batch` is an int64 of the shape [1]. Without it, every dimension has the size that the model gives it.
  Shapes(Builder& builder, std::optional<Value> batch) : builder_(builder), batch_(batch) {}

  Builder& builder() const { return builder_; }
  /// As an int64 scalar.
  Value size_of(Dim dim) const;
  /// As a list of int64.
  Value shape_of(const Dims& dims) const;
  /// 0, 1, 2, ... along it, as int64.
  Value positions(Dim dim) const;

  Value reshape(Value x, const Dims& dims) const;
  /// Each of the groups becomes one axis.
  Value merge(Value x, const std::vector<Dims>& groups) const;
  /// Broadcasts `x` against that shape.
  Value expand(Value x, const Dims& dims) const;
  Value full(Element type, const Dims& dims, double value) const;

 private:
  bool varies(const Dims& dims) const;
  Value sizes_of(const std::vector<Dims>& groups) const;

  Builder& builder_;
  std::optional<Value> batch_;
};

}  // namespace shardwright::onnx
