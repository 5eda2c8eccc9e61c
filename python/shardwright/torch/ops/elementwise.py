"""Ops that work element by element."""

import math
from functools import partial

import numpy as np
import torch

from shardwright.torch import formulas as f
from shardwright.torch.formulas import Operand
from shardwright.torch.graph import LARGEST_FLOAT, LARGEST_WHOLE, Unsupported, Value
from shardwright.torch.layout import broadcast, unsqueeze
from shardwright.torch.ops.table import CONVERTERS, Call, computes, converts

_OF_FLOATS = ["sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sigmoid", "tanh", "sin", "cos", "erf", "silu"]
_OF_TWO = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "mul": "mul",
    "maximum": "maximum",
    "minimum": "minimum",
    "max.other": "maximum",
    "min.other": "minimum",
    "logical_and": "logical_and",
    "logical_or": "logical_or",
}


def _of_floats(op: str, _: Call, x: Value) -> Value:
    return f.unary(op, x)


def _of_two(op: str, _: Call, a: Operand, b: Operand) -> Value:
    return f.binary(op, a, b)


CONVERTERS.update({name: partial(_of_floats, name) for name in _OF_FLOATS})
for _name, _op in _OF_TWO.items():
    computes(_name)(partial(_of_two, _op))


@computes("add")
def add(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _of_two("add", call, a, _scaled(b, alpha))


@computes("sub")
def sub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _of_two("sub", call, a, _scaled(b, alpha))


@computes("rsub")
def rsub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return sub(call, b, a, alpha)


def _scaled(x: Operand, factor: Operand) -> Operand:
    return f.mul(x, factor) if isinstance(x, Value) or isinstance(factor, Value) else x * factor


def _rest(a: Operand, b: Operand, quotient: Value) -> Value:
    """a - quotient * b. A number b is split in two, so that the products are exact for quotients up to 4,096."""
    if isinstance(b, Value) or not math.isfinite(b):
        return f.sub(a, f.mul(quotient, b))
    mantissa, exponent = math.frexp(b := float(np.float32(b)))
    head = math.ldexp(round(mantissa * 2**12), exponent - 12)
    rest = f.sub(a, f.mul(quotient, head))
    return rest if head == b else f.sub(rest, f.mul(quotient, b - head))


def _before_rounding(x: Value) -> Value:
    """XLA divides by a number by multiplying with its inverse, so that 1476 / 41 falls short of 36. This mends that."""
    divisor = x.node.inputs[1].constant if x.node.op == "div" else None
    if divisor is None or divisor.dim() or math.frexp(b := float(divisor))[0] in (0.5, 0):
        return x
    nearest = f.unary("floor", f.add(x, 0.5))
    mended = f.add(nearest, f.div(_rest(x.node.inputs[0].seen_as(x.shape), b, nearest), b))
    return f.select(f.equal(mended, mended), mended, x)


def _floor_quotient(a: Operand, b: Operand) -> Value:
    """As in Python, 0.5 // 0.1 is 4, although their quotient rounds to 5."""
    nearest = f.unary("floor", f.add(f.div(a, b), 0.5))
    sign_of_b = f.sub(f.binary("greater", b, 0), 0.5) if isinstance(b, Value) else math.copysign(1, b)
    return f.sub(nearest, f.binary("less", f.mul(_rest(a, b, nearest), sign_of_b), 0))


@computes("div", "true_divide")
def div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return f.div(a, b)
    if call.dtype == "float32":
        return _floor_quotient(a, b) if rounding_mode == "floor" else trunc(call, f.div(a, b))
    exact = a if rounding_mode == "floor" else f.sub(a, fmod(call, a, b))
    return f.binary("floor_divide", exact, b)


@computes("floor_divide")
def floor_divide(call: Call, a: Operand, b: Operand) -> Value:
    return div(call, a, b, "floor")


@computes("remainder")
def remainder(call: Call, a: Operand, b: Operand) -> Value:
    if call.dtype != "float32":
        return _of_two("mod", call, a, b)
    return _rest(a, b, _floor_quotient(a, b))


@computes("fmod")
def fmod(call: Call, a: Operand, b: Operand) -> Value:
    if call.dtype == "float32":
        return f.sub(a, f.mul(div(call, a, b, "trunc"), b))
    assert isinstance(a, Value)
    rest = f.binary("mod", f.same_type("abs", a), f.same_type("abs", b) if isinstance(b, Value) else abs(b))
    return f.select(f.binary("less", a, 0), neg(call, rest), rest)


@computes("pow")
def power(call: Call, a: Operand, b: Operand) -> Value:
    if isinstance(a, Value) and not isinstance(b, Value):
        a = f.cast(a, call.dtype)
        if b in (1, 2, 3, 4):
            result = a
            for _factor in range(int(b) - 1):
                result = f.mul(result, a)
            return result
        if b in (0.5, -0.5):
            return f.unary("sqrt" if b > 0 else "rsqrt", a)
    if f.common_dtype([a, b]) != "float32":
        raise Unsupported("it is a power of integers, which floats would round; multiply them, or use floats")
    return f.binary("pow", a, b)


@converts("neg")
def neg(_: Call, x: Value) -> Value:
    return f.same_type("negative", x)


@converts("abs")
def absolute(_: Call, x: Value) -> Value:
    return f.same_type("abs", x)


@converts("reciprocal")
def reciprocal(_: Call, x: Value) -> Value:
    return f.div(1.0, x)


def _logarithm(base: float, _: Call, x: Value) -> Value:
    """Rounded to the whole number that it is for a power of the base, since buckets are cut there."""
    rough = f.div(f.unary("log", x), math.log(base))
    whole = f.unary("floor", f.add(rough, 0.5))
    is_power = f.equal(f.binary("pow", base, whole), x)
    return f.add(rough, f.stop_gradient(f.select(f.binary("logical_and", is_power, x), f.sub(whole, rough), 0.0)))


converts("log2")(partial(_logarithm, 2.0))
converts("log10")(partial(_logarithm, 10.0))


@converts("floor")
def floor(_: Call, x: Value) -> Value:
    return f.unary("floor", _before_rounding(x)) if x.dtype == "float32" else x


@converts("ceil")
def ceil(call: Call, x: Value) -> Value:
    return neg(call, floor(call, neg(call, _before_rounding(x))))


@converts("trunc")
def trunc(call: Call, x: Value) -> Value:
    return f.select(f.binary("less", x, 0), ceil(call, x), floor(call, x))


@converts("round.default")
def round_to_even(call: Call, x: Value) -> Value:
    x = _before_rounding(x)
    below = floor(call, x)
    rest = f.sub(x, below)
    is_odd = f.binary("not_equal", f.mul(floor(call, f.div(below, 2)), 2), below)
    goes_up = f.select(f.equal(rest, 0.5), is_odd, f.binary("greater", rest, 0.5))
    return f.add(below, goes_up)


@converts("sign", "sgn")
def sign(_: Call, x: Value) -> Value:
    return f.sub(f.binary("greater", x, 0), f.binary("less", x, 0))


@converts("relu")
def relu(call: Call, x: Value) -> Value:
    return f.unary("relu", x) if x.dtype == "float32" else clamp(call, x, 0)


@converts("gelu")
def gelu(_: Call, x: Value, approximate: str = "none") -> Value:
    return f.unary("gelu", x, **({} if approximate == "none" else {"approximate": approximate}))


@converts("softplus")
def softplus(_: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = f.mul(x, beta)
    smooth = f.div(f.unary("softplus", scaled), beta)
    return smooth if threshold >= 20 else f.select(f.binary("greater", scaled, threshold), x, smooth)


@converts("log_sigmoid")
def log_sigmoid(call: Call, x: Value) -> Value:
    return neg(call, f.unary("softplus", neg(call, x)))


@converts("elu")
def elu(_: Call, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    # Large inputs stay out of the exponential, whose gradient would be 0 times infinity.
    is_positive = f.binary("greater", x, 0)
    below = f.mul(f.unary("expm1", f.mul(f.select(is_positive, 0.0, x), input_scale)), alpha)
    return f.mul(f.select(is_positive, x, below), scale)


@converts("hardtanh")
def hardtanh(_: Call, x: Value, least: float = -1, most: float = 1) -> Value:
    return f.select(f.binary("less_equal", x, least), least, f.select(f.binary("greater_equal", x, most), most, x))


@computes("clamp", "clamp_min")
def clamp(call: Call, x: Value, least: Operand | None = None, most: Operand | None = None) -> Value:
    x = f.cast(x, call.dtype)
    numbers: dict[str, float] = {}
    for key, bound, beyond in (("min", least, "less"), ("max", most, "greater")):
        if bound is None or bound == (-math.inf if key == "min" else math.inf):
            continue
        if isinstance(bound, Value) or abs(bound) > (LARGEST_FLOAT if x.dtype == "float32" else LARGEST_WHOLE):
            x = f.same_type("clip", x, **numbers) if numbers else x
            x, numbers = f.select(f.binary(beyond, x, bound), bound, x), {}
        else:
            numbers[key] = bound
    return f.same_type("clip", x, **numbers) if numbers else x


@computes("clamp_max")
def clamp_max(call: Call, x: Value, most: Operand) -> Value:
    return clamp(call, x, None, most)


@computes("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(_: Call, condition: Value, yes: Operand, no: Operand) -> Value:
    return f.select(condition, yes, no)


@computes("masked_fill")
def masked_fill(_: Call, x: Value, mask: Value, value: Operand) -> Value:
    return f.select(mask, f.cast(value, x.dtype) if isinstance(value, Value) else f.number(x.graph, value, x.dtype), x)


@converts("isnan")
def isnan(_: Call, x: Value) -> Value:
    return f.binary("not_equal", x, x)


@converts("logical_not")
def logical_not(_: Call, x: Value) -> Value:
    return f.logical_not(x)


@converts("logical_xor")
def logical_xor(_: Call, a: Value, b: Value) -> Value:
    return f.binary("not_equal", f.cast(a, "bool"), f.cast(b, "bool"))


@converts("bitwise_not")
def bitwise_not(_: Call, x: Value) -> Value:
    return f.logical_not(x) if x.dtype == "bool" else f.sub(-1, x)


def _of_bits(op: str, call: Call, a: Operand, b: Operand) -> Value:
    if call.dtype == "bool":
        return f.binary(op, a, b)
    if op == "logical_and" and isinstance(b, int) and b >= 0 and b & (b + 1) == 0:
        return f.binary("mod", a, b + 1)
    weights = call.graph.constant(2 ** torch.arange(63))
    pair = [f.cast(x, "int64") if isinstance(x, Value) else f.number(call.graph, x, "int64") for x in (a, b)]
    bits = [f.binary("mod", f.binary("floor_divide", unsqueeze(x, -1), weights), 2) for x in pair]
    below_sign = f.reduce("reduce_sum", f.mul(f.binary(op, *bits), weights), [-1])
    half_of_sign = f.mul(f.binary(op, *(f.binary("less", x, 0) for x in pair)), 2**62)
    return f.sub(f.sub(below_sign, half_of_sign), half_of_sign)


for _name, _op in {"and": "logical_and", "or": "logical_or", "xor": "not_equal"}.items():
    converts(f"bitwise_{_name}", f"__{_name}__")(partial(_of_bits, _op))


@converts("__lshift__.Scalar", "bitwise_left_shift.Tensor_Scalar")
def shift_left(_: Call, x: Value, bits: int) -> Value:
    return f.mul(x, 1 << bits)


@converts("__rshift__.Scalar", "bitwise_right_shift.Tensor_Scalar")
def shift_right(_: Call, x: Value, bits: int) -> Value:
    return f.binary("floor_divide", x, 1 << bits)


@converts("clone", "contiguous", "alias")
@computes("lift_fresh", "lift_fresh_copy")
def same(_: Call, x: Value, *_how: object) -> Value:
    return x


@converts("to", "_to_copy", "type_as", "convert_element_type")
def to(call: Call, x: Value, *_how: object, **_more: object) -> Value:
    return _before_rounding(x) if call.dtype.startswith("int") else x


@converts("detach")
def detach(_: Call, x: Value) -> Value:
    return f.stop_gradient(x)


@computes("copy", "fill")
def copy(call: Call, x: Value, source: Operand, _non_blocking: bool = False) -> Value:
    return broadcast(source if isinstance(source, Value) else f.number(call.graph, source, x.dtype), x.shape)
