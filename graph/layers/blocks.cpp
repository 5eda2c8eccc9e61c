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

Expr silu(Expr x) { return x * unary(Op::Sigmoid, x); }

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

Expr order_reversed(Expr x) {
  const Expr number = to_number(x);
  return filled(number, is_integer(number.dtype()) ? -1 : 0) - number;
}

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

void expect_sequence(Expr x, std::string_view role) {
  const Dims dims = x.dims();
  if (dims.size() != 3 || dims[1].is_batch() || dims[2].is_batch() || x.type().elements() == 0)
    bad_input("", "the {} have the shape {}; give them the shape [batch, T, D]", role, to_string(dims));
}

Expr real_positions(Expr given, Expr keys) {
  const Dims wanted = {keys.dims()[0], keys.dims()[1]};
  const bool integers = is_integer(given.dtype());
  if (integers && without_unit_column(given).dims() == Dims{wanted[0]})
    return sequence_mask(without_unit_column(given), wanted[1]);
  if (given.dims() != wanted) {
    bad_input("", "the keys have the shape {} and the mask {}; give a mask of {}, or integer lengths of {}",
              to_string(keys.dims()), to_string(given.dims()), to_string(wanted), to_string({wanted[0]}));
  }
  if (integers) {
    bad_input(
        "",
        "the mask is {}, and could be ids or flags; make it boolean, with greater_equal on the ids and 0, or with cast",
        to_string(given.dtype()));
  }
  return cast(given, DType::Bool);
}

int64_t read_heads(const LayerContext& context) {
  const int64_t width = features(context.inputs[0]), heads = context["num_heads"].integer(1, kLargestWidth);
  if (width % heads != 0) {
    context["num_heads"].refuse(fmt::format("the queries have the shape {}, so choose a divisor of {}",
                                            to_string(context.inputs[0].dims()), width));
  }
  return heads;
}

Expr normalized(Expr x, double eps) {
  features(x);
  const Sizes last = {x.rank() - 1};
  const Expr centered = x - unreduce(reduce_mean(x, last), x.dims(), last);
  const Expr deviation = sqrt(reduce_mean(centered * centered, last) + eps);
  return centered / unreduce(deviation, x.dims(), last);
}

Expr last_that_holds(Expr mask) {
  const Expr position = broadcast_to(iota(*mask.graph, mask.dims()[1]), mask.dims());
  const Expr latest = reduce(Op::ReduceMax, select(mask, position, filled(position, -1)), {1});
  return equal(position, expand(latest, 1));
}

Expr dropped_out(const LayerContext& context, Expr x, double chance) {
  // Rounded as on a device, so that the reference evaluator drops the same elements.
  const auto rate = static_cast<float>(chance);
  if (rate == 0) return x;
  const Expr noise = context.noise(x.dims());
  const Expr scaled = x * (rate < 1 ? 1 / (1.0 - rate) : 0);
  return context.by_mode(where(noise > filled(noise, rate), scaled), x);
}

Expr shaped_like(Expr x, std::string_view role, Expr like, std::string_view like_role) {
  const auto squeezed = [](Dims dims) {
    if (dims.size() == 2 && dims[1] == Dim{}) dims.pop_back();
    return dims;
  };
  if (squeezed(x.dims()) != squeezed(like.dims())) {
    bad_input("", "the {} have the shape {} and the {} {}; give them equal shapes, or [batch] with [batch, 1]",
              like_role, to_string(like.dims()), role, to_string(x.dims()));
  }
  return reshape(x, like.dims());
}

Expr without_unit_column(Expr x) {
  const Dims dims = x.dims();
  return dims.size() == 2 && dims[1] == Dim{} ? reshape(x, {dims[0]}) : x;
}

}  // namespace shardwright
