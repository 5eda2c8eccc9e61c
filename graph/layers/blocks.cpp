#include "graph/layers/blocks.h"

#include <cmath>
#include <numbers>

namespace shardwright {
namespace {

const Choices<Activation>& activations() {
  static const Choices<Activation> kActivations = {{"relu", [](Expr x) { return unary(Op::Relu, x); }},
                                                   {"sigmoid", [](Expr x) { return unary(Op::Sigmoid, x); }},
                                                   {"tanh", [](Expr x) { return unary(Op::Tanh, x); }},
                                                   {"gelu", gelu},
                                                   {"none", [](Expr x) { return x; }}};
  return kActivations;
}

/// No exponential overflows after it, and a softmax does not depend on it.
Expr largest(Expr x, int64_t axis) {
  return unreduce(unary(Op::StopGradient, reduce(Op::ReduceMax, x, {axis})), x.dims(), {axis});
}

}  // namespace

int64_t features(Expr x) {
  const Dims dims = x.dims();
  if (dims.empty() || dims.back().is_batch() || dims.back().size == 0) {
    bad_input("", "the input has the shape {}, whose last axis holds no features; reshape it to [\"batch\", 1]",
              to_string(dims));
  }
  return dims.back().size;
}

Expr times_weight(const LayerContext& context, Expr x, const std::string& name, int64_t units) {
  const int64_t in = features(x);
  return matmul(x, context.parameter({name, {in, units}, Initializer::by_fan_in(in), {1, 0}}));
}

Expr affine(const LayerContext& context, Expr x, const std::string& prefix, int64_t units, bool bias) {
  const Expr weighted = times_weight(context, x, prefix + "weight", units);
  return bias ? weighted + context.parameter({prefix + "bias", {units}, Initializer::by_fan_in(features(x))})
              : weighted;
}

Attribute bias_initializer_attribute() {
  return {"bias_initializer", R"({"$ref": "#/$defs/initializer"})",
          "For the biases, in place of the node's `initializer`."};
}

Expr gelu(Expr x) {
  const Expr real = to_float(x);
  return real * (unary(Op::Erfc, real * (-1 / std::numbers::sqrt2)) * 0.5);
}

Attribute activation_attribute(std::string name, const std::string& usual, std::string meaning) {
  return {std::move(name), schemas::words(words_of(activations())), std::move(meaning), '"' + usual + '"'};
}

Activation read_activation(const Field& field) { return field.choice(activations()); }

Attribute widths_attribute(std::string meaning) {
  return sizing(required({"widths", schemas::list(schemas::integer(1), 1, kMostLayers), std::move(meaning)}));
}

Sizes read_widths(const Field& field) {
  Sizes widths = field.integers(1, kLargestWidth);
  if (widths.empty() || std::ssize(widths) > kMostLayers)
    field.refuse(fmt::format("list from 1 to {} widths", kMostLayers));
  return widths;
}

Expr perceptron(const LayerContext& context, Expr x, const std::string& prefix, const Sizes& widths, Activation between,
                Activation last) {
  for (size_t i = 0; i < widths.size(); ++i)
    x = (i + 1 < widths.size() ? between : last)(affine(context, x, fmt::format("{}{}.", prefix, i), widths[i]));
  return x;
}

Expr stack(const std::vector<Expr>& parts, int64_t axis) {
  std::vector<Expr> longer;
  for (const Expr& part : parts) {
    if (part.dims() != parts[0].dims())
      bad_input("", "the shapes {} and {} differ; give tensors of one shape", to_string(parts[0].dims()),
                to_string(part.dims()));
    longer.push_back(expand(part, axis));
  }
  return concat(longer, axis);
}

Expr across(Op reduction, Expr x, int64_t axis) { return unreduce(reduce(reduction, x, {axis}), x.dims(), {axis}); }

Expr softmax(Expr x, int64_t axis) {
  const Expr powers = exp(x - largest(x, axis));
  return powers / across(Op::ReduceSum, powers, axis);
}

Expr log_softmax(Expr x, int64_t axis) {
  const Expr shifted = x - largest(x, axis);
  return shifted - unreduce(log(reduce(Op::ReduceSum, exp(shifted), {axis})), x.dims(), {axis});
}

Expr masked_softmax(Expr x, Expr mask) {
  const int64_t axis = x.rank() - 1;
  const Expr shifted = where(mask, x - largest(select(mask, x, filled(x, -INFINITY)), axis));
  const Expr powers = where(mask, exp(shifted));
  const Expr total = reduce(Op::ReduceSum, powers, {axis});
  return powers / unreduce(select(total, total, filled(total, 1)), x.dims(), {axis});
}

Expr sequence_mask(Expr lengths, Dim length) {
  const Expr positions = iota(*lengths.graph, length);
  return expand(lengths, lengths.rank()) > positions;
}

Expr without_unit_column(Expr x) {
  const Dims dims = x.dims();
  return dims.size() == 2 && dims[1] == Dim{} ? reshape(x, {dims[0]}) : x;
}

}  // namespace shardwright
