// Ops that work element by element.
#include <array>
#include <cmath>
#include <numbers>

#include "graph/layers/blocks.h"
#include "graph/layers/integers.h"

namespace shardwright {
namespace {

Layer of_one(std::string name, std::string meaning, std::function<Expr(Expr)> function,
             std::string_view example = "x") {
  return {
      .name = std::move(name),
      .inputs = {"x"},
      .meaning = std::move(meaning),
      .examples = {fmt::format(R"({{"inputs": ["{}"]}})", example)},
      .expand = [function = std::move(function)](const LayerContext& context) { return function(context.inputs[0]); }};
}

Layer of_one(std::string name, std::string meaning, Op op, std::string_view example = "x") {
  return of_one(std::move(name), std::move(meaning), [op](Expr x) { return unary(op, x); }, example);
}

/// Eager tensors do not mark their batch, so the usual slip is told by its sizes. Integers may well be positions.
void refuse_row_with_column(const LayerContext& context) {
  if (context.batch) return;
  for (const Expr& row : context.inputs) {
    for (const Expr& column : context.inputs) {
      if (row.rank() != 1 || row.type().elements() < 2 || column.dims() != Dims{row.dims()[0], Dim{}}) continue;
      if (row.dtype() != DType::Float32 && column.dtype() != DType::Float32) continue;
      bad_input("",
                "the shapes {0} and {1} would pair each element with every other; reshape the first to {1}, or for all "
                "pairs to [1, {2}]",
                to_string(row.dims()), to_string(column.dims()), row.type().elements());
    }
  }
}

Layer of_two(std::string name, std::string meaning, std::function<Expr(Expr, Expr)> function,
             std::string_view example = R"("x", "y")") {
  return {.name = std::move(name),
          .inputs = {"a", "b"},
          .meaning = std::move(meaning),
          .examples = {fmt::format(R"({{"inputs": [{}]}})", example)},
          .expand = [function = std::move(function)](const LayerContext& context) {
            refuse_row_with_column(context);
            return function(context.inputs[0], context.inputs[1]);
          }};
}

Layer of_two(std::string name, std::string meaning, Op op, std::string_view example = R"("x", "y")") {
  return of_two(std::move(name), std::move(meaning), [op](Expr a, Expr b) { return binary(op, a, b); }, example);
}

Layer exact_of_two(std::string name, std::string meaning, Op op, std::string_view example = R"("x", "y")") {
  return of_two(std::move(name), std::move(meaning), [op](Expr a, Expr b) { return exact_binary(op, a, b); }, example);
}

Expr absolute(Expr x) {
  const Expr number = to_number(x);
  const Expr zero = filled(number, 0);
  const Expr as_it_is = select(equal(number, filled(number, 0)), zero, number);
  const Expr negated = -number;
  return select(filled(number, 0) > number, negated, as_it_is);
}

Expr gelu_layer(const LayerContext& context) {
  const Expr x = to_float(context.inputs[0]);
  if (context["approximate"].one_of({"none", "tanh"}) == 0) return gelu(x);
  // (1 + tanh z) / 2 is the sigmoid of 2z.
  return x * unary(Op::Sigmoid, x * (x * x * 0.044715 + 1) * (2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi));
}

/// Near 0, where 1 - erfc(x) loses its digits, it is the Taylor series.
Expr error_function(Expr given) {
  constexpr std::array kDivisors = {-1320.0, 216.0, -42.0, 10.0, -3.0, 1.0};
  const Expr x = to_float(given);
  const Expr limit = filled(x, 0.25);
  const Expr is_small = limit > x * x;
  const Expr small = where(is_small, x);
  const Expr square = small * small;
  Expr series = filled(x, 1 / 9360.0);
  for (const double divisor : kDivisors) series = series * square + 1 / divisor;
  const Expr near_zero = small * series * (2 * std::numbers::inv_sqrtpi);
  return select(is_small, near_zero, -unary(Op::Erfc, x) + 1);
}

Expr clip_layer(const LayerContext& context) {
  Expr x = to_number(context.inputs[0]);
  const auto bound = [&](const char* key, double absent) {
    const std::optional<Field> field = context.node.optional(key);
    return field ? field->number() : absent;
  };
  double least = bound("min", -INFINITY), most = bound("max", INFINITY);
  if (is_integer(x.dtype())) {
    const double end = x.dtype() == DType::Int32 ? 0x1p31 : 0x1p63;
    if (least <= -end) least = -INFINITY;
    if (most >= end) most = INFINITY;
    if (least != std::trunc(least) || most != std::trunc(most) || least >= end || most < -end) x = to_float(x);
  }
  const auto like_x = [&](double value) {
    return filled(x, is_integer(x.dtype()) ? value : static_cast<float>(value));
  };
  if (std::isfinite(least)) {
    const Expr low = like_x(least);
    x = select(low > x, low, x);
  }
  if (std::isfinite(most)) {
    const Expr high = like_x(most);
    x = select(x > high, high, x);
  }
  return x;
}

}  // namespace

LayerFamily math_layers() {
  return {"Element by element",
          "Inputs broadcast as in NumPy, but `[B]` with `[B, 1]` is refused: for all pairs of samples, write `[1, B]`. "
          "Booleans become integers, and integers floats, where they meet them, and [no integer is "
          "rounded](models.md#integers) without a `cast`. All but 0 is true.",
          {
              exact_of_two("add", "a + b.", Op::Add, R"("x", "vector")"),
              exact_of_two("sub", "a - b.", Op::Sub),
              of_two("mul", "a·b.", Op::Mul, R"("x", 0.5)"),
              of_two("div", "a / b, always as floats.", Op::Div, R"("x", "positive")"),
              of_two("floor_divide", "Of integers: a / b, rounded down. It is 0 where b is.", floor_quotient,
                     R"("ids", 3)"),
              of_two("mod", "Of integers: the remainder of that, which has the sign of b. It is 0 where b is.",
                     floor_remainder, R"("ids", "fields")"),
              of_two("pow", "a to the power of b, always as floats.", Op::Pow, R"("positive", "x")"),
              exact_of_two("maximum", "The larger. A tie shares the gradient.", Op::Maximum),
              exact_of_two("minimum", "The smaller, likewise.", Op::Minimum),
              {.name = "clip",
               .inputs = {"x"},
               .meaning = "x, raised to `min` and then lowered to `max`, as in PyTorch's `clamp`. The gradient passes "
                          "where min ≤ x ≤ max, and NaN stays. Integers stay integers if the bounds are whole.",
               .attributes = {{"min", schemas::number(-Field::kLargestNumber), "Without it, there is no lower bound."},
                              {"max", schemas::number(-Field::kLargestNumber), "Without it, there is no upper bound."}},
               .examples = {R"({"inputs": ["x"], "min": -0.25, "max": 0.5})", R"({"inputs": ["ids"], "max": 2})"},
               .expand = clip_layer},
              of_one("negative", "-x.", [](Expr x) { return -x; }),
              of_one("abs", "The magnitude.", absolute),
              of_one("floor", "Rounds down. It has no gradient.", exact_floor),
              of_one("sqrt", "√x.", Op::Sqrt, "positive"),
              of_one(
                  "rsqrt", "1 / √x.",
                  [](Expr x) {
                    const Expr root = sqrt(x);
                    return filled(to_float(x), 1) / root;
                  },
                  "positive"),
              of_one("exp", "eˣ.", Op::Exp),
              of_one("expm1", "eˣ - 1.", Op::Expm1),
              of_one("log", "The natural logarithm.", Op::Log, "positive"),
              of_one("log1p", "log(1 + x).", Op::Log1p, "positive"),
              of_one("sin", "The sine, of radians.", Op::Sin),
              of_one("cos", "The cosine, of radians.", Op::Cos),
              of_one("erf", "The error function.", error_function),
              of_one("relu", "max(x, 0).", Op::Relu),
              of_one("sigmoid", "1 / (1 + e⁻ˣ).", Op::Sigmoid),
              of_one("tanh", "The hyperbolic tangent.", Op::Tanh),
              of_one("softplus", "log(1 + eˣ).", Op::Softplus),
              of_one("silu", "x·sigmoid(x).", [](Expr x) { return silu(to_float(x)); }),
              {.name = "gelu",
               .inputs = {"x"},
               .meaning = "x times the normal distribution function of x.",
               .attributes = {{"approximate", schemas::words({"none", "tanh"}), "As in PyTorch.", R"("none")"}},
               .examples = {R"({"inputs": ["x"]})", R"({"inputs": ["x"], "approximate": "tanh"})"},
               .expand = gelu_layer},
              exact_of_two("equal", "a = b.", Op::Equal, R"("ids", "fields")"),
              of_two(
                  "not_equal", "a ≠ b.", [](Expr a, Expr b) { return logical_not(exact_binary(Op::Equal, a, b)); },
                  R"("ids", -1)"),
              of_two("less", "a < b.", [](Expr a, Expr b) { return exact_binary(Op::Greater, b, a); }),
              of_two(
                  "less_equal", "a ≤ b.", [](Expr a, Expr b) { return exact_binary(Op::GreaterEqual, b, a); },
                  R"("ids", "fields")"),
              exact_of_two("greater", "a > b.", Op::Greater),
              exact_of_two("greater_equal", "a ≥ b.", Op::GreaterEqual, R"("ids", 0)"),
              of_two("logical_and", "Whether both are true.", logical_and, R"("mask", "fields")"),
              of_two(
                  "logical_or", "Whether either is true.",
                  [](Expr a, Expr b) {
                    const Expr not_b = logical_not(b);
                    return logical_not(logical_and(logical_not(a), not_b));
                  },
                  R"("mask", "fields")"),
              of_one("logical_not", "Whether it is false.", logical_not, "mask"),
              {.name = "select",
               .inputs = {"condition", "a", "b"},
               .meaning = "a where the condition holds, and b elsewhere.",
               .examples = {R"({"inputs": ["mask", "weights", 0]})"},
               .expand =
                   [](const LayerContext& context) {
                     refuse_row_with_column(context);
                     return select(context.inputs[0], context.inputs[1], context.inputs[2]);
                   }},
              {.name = "cast",
               .inputs = {"x"},
               .meaning = "The same in another type. Floats become integers towards 0, and integers the nearest float. "
                          "An int64 that int32 cannot hold is refused.",
               .attributes = {required({"dtype", schemas::words(words_of(dtypes())), "The result's type."})},
               .examples = {R"({"inputs": ["x"], "dtype": "int64"})", R"({"inputs": ["ids"], "dtype": "bool"})"},
               .expand =
                   [](const LayerContext& context) {
                     return exact_cast(context.inputs[0], context["dtype"].choice(dtypes()));
                   }},
              of_one("identity", "x.", [](Expr x) { return x; }),
              of_one("stop_gradient", "x, without a gradient.",
                     [](Expr x) { return x.dtype() == DType::Float32 ? unary(Op::StopGradient, x) : x; }),
          }};
}

}  // namespace shardwright
