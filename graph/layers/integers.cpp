#include "graph/layers/integers.h"

#include <algorithm>
#include <cmath>

#include "graph/analysis/conversions.h"
#include "graph/reference/evaluate.h"

namespace shardwright {
namespace {

/// How many primitives are looked through.
constexpr int kDeepest = 12;

Op op_of(Expr x) { return (*x.graph)[x.id].op; }

std::vector<double> fixed_values(Expr x) { return constant_values(*x.graph, x.id); }

bool is_fixed_within(Expr x, double limit) {
  const std::vector<double> values = fixed_values(x);
  return !values.empty() && largest_magnitude(values) <= limit;
}

bool has_small_term(Expr x) {
  return is_fixed_within(x.input(0), kExactInFloat32) || is_fixed_within(x.input(1), kExactInFloat32);
}

/// What a tensor is known to hold. `Integers` are whole numbers of which some come from an integer tensor.
enum class Wholeness { Fractions, WholeFloats, Integers };

Wholeness wholeness(Expr x, int depth = kDeepest);

Wholeness wholeness_of_both(Expr a, Expr b, int depth = kDeepest) {
  const Wholeness first = wholeness(a, depth);
  if (first == Wholeness::Fractions) return first;
  const Wholeness second = wholeness(b, depth);
  return second == Wholeness::WholeFloats ? first : second;
}

Wholeness wholeness(Expr x, int depth) {
  const Op op = op_of(x);
  if (x.dtype() == DType::Bool || depth == 0) return Wholeness::Fractions;
  if (x.dtype() != DType::Float32) return Wholeness::Integers;
  if (op == Op::Constant || op == Op::Literal) {
    const auto is_whole = [](double value) { return value == std::trunc(value) && std::abs(value) <= 0x1p62; };
    return std::ranges::all_of(fixed_values(x), is_whole) ? Wholeness::WholeFloats : Wholeness::Fractions;
  }
  if (keeps_values((*x.graph)[x.id]) || op == Op::Floor) return wholeness(x.input(0), depth - 1);
  if (op != Op::Add && op != Op::Sub && op != Op::Mul && op != Op::Maximum && op != Op::Minimum)
    return Wholeness::Fractions;
  const Wholeness both = wholeness_of_both(x.input(0), x.input(1), depth - 1);
  if (op != Op::Mul || both == Wholeness::Fractions) return both;
  // Any other product may be too large for int64.
  return is_fixed_within(x.input(0), 0x1p31) || is_fixed_within(x.input(1), 0x1p31) ? both : Wholeness::Fractions;
}

/// The same as `x`, which has no fractions, without any float.
Expr as_integers(Expr x) {
  const Op op = op_of(x);
  if (x.dtype() != DType::Float32) return x;
  if (op == Op::Constant || op == Op::Literal) {
    const DType dtype = is_fixed_within(x, kInt32Max) ? DType::Int32 : DType::Int64;
    if (op == Op::Constant) return scalar(*x.graph, fixed_values(x)[0], dtype);
    return {x.graph, x.graph->add(op, {}, attributes::Literal{{dtype, x.dims()}, fixed_values(x)})};
  }
  const Expr first = as_integers(x.input(0));
  if (op == Op::Cast || op == Op::Floor) return first;
  if (op == Op::Reshape) return reshape(first, x.dims());
  if (op == Op::Broadcast) return make_node(op, {first}, x.get<attributes::Broadcast>());
  const bool may_overflow = op == Op::Mul || ((op == Op::Add || op == Op::Sub) && !has_small_term(x));
  const Expr left = may_overflow ? cast(first, DType::Int64) : first;
  return binary(op, left, as_integers(x.input(1)));
}

/// Whether `x` is integers divided by a positive whole constant.
bool is_whole_division(Expr x) {
  if (op_of(x) != Op::Div || wholeness_of_both(x.input(0), x.input(1)) != Wholeness::Integers) return false;
  const std::vector<double> divisors = fixed_values(x.input(1));
  return !divisors.empty() && std::ranges::min(divisors) > 0;
}

Expr whole_quotient(Expr division, bool rounds_down) {
  const Expr dividend = as_integers(division.input(0));
  const Expr divisor = as_integers(division.input(1));
  const DType dtype = promote(dividend.dtype(), divisor.dtype());
  const Expr towards_zero = make_node(Op::Div, {cast(dividend, dtype), cast(divisor, dtype)});
  return rounds_down ? towards_zero - (towards_zero * divisor > dividend) : towards_zero;
}

std::optional<double> misfit(Expr x, DType dtype) {
  if (x.dtype() == DType::Float32) return std::nullopt;
  const std::vector<double> values = fixed_values(x);
  const auto found = std::ranges::find_if(values, [&](double value) { return !holds_exactly(value, dtype); });
  return found == values.end() ? std::nullopt : std::optional(*found);
}

/// A division that rounds towards zero.
struct Division {
  Division(Expr a, Expr b) {
    for (Expr* operand : {&a, &b}) {
      if (operand->dtype() == DType::Float32 && wholeness(*operand) == Wholeness::Fractions)
        bad_input("", "it is for integers, and an input is float32; cast that, or use div and floor");
      *operand = as_integers(to_number(*operand));
    }
    if (contains(fixed_values(b), 0.0)) bad_input("", "it divides by 0; give another divisor");
    const Expr like = a + b;
    const Expr dividend = broadcast_to(cast(a, like.dtype()), like.dims());
    divisor = broadcast_to(cast(b, like.dtype()), like.dims());
    const Expr zero = filled(like, 0), one = filled(like, 1);
    const Expr divides = cast(divisor, DType::Bool);
    const Expr divided = where(divides, dividend);
    quotient = make_node(Op::Div, {divided, select(divides, divisor, one)});
    remainder = divided - quotient * divisor;
    const Expr if_positive = zero > remainder, if_negative = remainder > zero;
    rounded_up = select(divisor > zero, if_positive, if_negative);
  }

  Expr divisor, quotient, remainder, rounded_up;
};

}  // namespace

Expr floor_quotient(Expr a, Expr b) {
  const Division division(a, b);
  return division.quotient - division.rounded_up;
}

Expr floor_remainder(Expr a, Expr b) {
  const Division division(a, b);
  return division.remainder + where(division.rounded_up, division.divisor);
}

Expr exact_binary(Op op, Expr a, Expr b) {
  const Expr plain = binary(op, a, b);
  if (a.dtype() != DType::Float32 && b.dtype() != DType::Float32) return plain;
  if (wholeness_of_both(a, b) != Wholeness::Integers) {
    for (const Expr operand : {a, b}) {
      if (const auto value = misfit(operand, DType::Float32)) {
        a.graph->doubt(fmt::format(
            "the integer {0:.0f} meets floats, and float32 would round it; make the other input an integer, or "
            "write {0:.1f} to accept the rounding",
            *value));
      }
    }
    return plain;
  }
  if (plain.dtype() == DType::Bool) {
    const Expr left = as_integers(a);
    return binary(op, left, as_integers(b));
  }
  // A small term cannot bring what is too large for float32 within it, or hardly.
  return (op == Op::Add || op == Op::Sub) && has_small_term(plain) ? plain : to_float(as_integers(plain));
}

Expr exact_floor(Expr x) {
  const Expr plain = unary(Op::Floor, x);
  return is_whole_division(x) ? to_float(whole_quotient(x, true)) : plain;
}

Expr exact_cast(Expr x, DType dtype) {
  if (const auto value = dtype == DType::Int32 ? misfit(x, dtype) : std::nullopt)
    x.graph->doubt(fmt::format("int32 cannot hold {:.0f}; keep it in int64", *value));
  const Expr plain = cast(x, dtype);
  if (x.dtype() != DType::Float32 || !is_integer(dtype)) return plain;
  if (is_whole_division(x)) return cast(whole_quotient(x, false), dtype);
  return wholeness(x) == Wholeness::Integers ? cast(as_integers(x), dtype) : plain;
}

}  // namespace shardwright
