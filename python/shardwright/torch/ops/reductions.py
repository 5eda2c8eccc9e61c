"""Ops that combine the elements along axes."""

import math
import string
from collections.abc import Sequence
from functools import partial

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Unsupported, Value
from shardwright.torch.ops import across, shapes
from shardwright.torch.ops.table import Call, converts

Dims = int | Sequence[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims
    return sorted({axis % x.rank for axis in listed}) if listed and x.rank else list(range(x.rank))


def _reduce(op: str, call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return f.reduce(op, x if call.dtype == "bool" else f.cast(x, call.dtype), _axes(x, dims), keep)


converts("sum")(partial(_reduce, "reduce_sum"))
converts("mean")(partial(_reduce, "reduce_mean"))
converts("prod")(partial(_reduce, "reduce_prod"))
converts("amax", "max.default")(partial(_reduce, "reduce_max"))
converts("amin", "min.default")(partial(_reduce, "reduce_min"))


@converts("any")
def any_of(_: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return f.any_along(x, _axes(x, dims), keep)


@converts("all")
def all_of(_: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return f.logical_not(f.any_along(f.logical_not(x), _axes(x, dims), keep))


def _winner(x: Value, dim: int, largest: bool) -> Value:
    if across.is_samples(x, dim):
        return across.best(x, dim, largest, 1)
    axis = f.along_fixed_axis(x, dim)
    scores = f.cast(x, "int32") if x.dtype == "bool" else x
    scores = scores if largest else f.same_type("negative", scores)
    return x.graph.add("argmax", [scores], layout.resized(x.shape, axis, 1), "int32", axis=axis, keepdims=True)


def _position(largest: bool, call: Call, x: Value, dim: int | None = None, _keep: bool = False) -> Value:
    if dim is None:
        x, dim = layout.reshape(x, (math.prod(x.shape),)), 0
    return layout.reshape(_winner(x, dim, largest), call.shape)


def extreme(largest: bool, call: Call, x: Value, dim: int, _keep: bool = False) -> list[Value | None]:
    """Of equal ones, the first gets all of the gradient."""
    if x.graph.is_batch(x.shape[dim]) and not across.is_samples(x, dim):
        return [layout.reshape(f.reduce("reduce_max" if largest else "reduce_min", x, [dim]), call.shape), None]
    winner = _winner(x, dim, largest)
    return [layout.reshape(result, call.shape) for result in (f.take_along(x, winner, dim), winner)]


for _name, _largest in {"max": True, "min": False}.items():
    converts(f"arg{_name}")(partial(_position, _largest))
    converts(f"{_name}.dim")(partial(extreme, _largest))


def _sorted(x: Value, dim: int, descending: bool, k: int | None = None) -> list[Value]:
    if across.is_samples(x, dim):
        order = across.order(x, dim, descending) if k is None else across.best(x, dim, descending, k)
        return [f.take_along(x, order, dim), order]
    axis = f.along_fixed_axis(x, dim)
    attributes = {"axis": axis, "descending": descending} | ({} if k is None else {"k": k})
    shape = layout.resized(x.shape, axis, x.shape[axis] if k is None else k)
    order = x.graph.add("argsort", [x], shape, "int32", None, **attributes)
    return [f.take_along(x, order, axis), order]


@converts("topk")
def topk(_: Call, x: Value, k: int, dim: int = -1, largest: bool = True, _is_sorted: bool = True) -> list[Value]:
    return _sorted(x, dim, largest, k)


@converts("sort")
def sort(call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Value]:
    # PyTorch sorts the sequences that it packs by their lengths, and later puts them back. Any order will do for us.
    if "nn/utils/rnn.py" in call.graph.place.within:
        return [x, f.positions(call.graph, x.shape[0])]
    return _sorted(x, dim, descending)


@converts("cumsum")
def cumsum(call: Call, x: Value, dim: int) -> Value:
    return call.graph.add("cumsum", [f.cast(x, call.dtype)], x.shape, call.dtype, axis=f.along_fixed_axis(x, dim))


@converts("softmax", "_softmax")
def softmax(_: Call, x: Value, dim: int, _dtype: object = None) -> Value:
    return f.softmax(x, dim)


@converts("log_softmax", "_log_softmax")
def log_softmax(_: Call, x: Value, dim: int, _dtype: object = None) -> Value:
    return f.softmax(x, dim, "log_softmax")


@converts("logsumexp")
def logsumexp(call: Call, x: Value, dims: Dims, _keep: bool = False) -> Value:
    axes = _axes(x, dims)
    largest = f.stop_gradient(f.reduce("reduce_max", f.cast(x, "float32"), axes, keep=True))
    shift = f.select(f.equal(f.same_type("abs", largest), math.inf), 0.0, largest)
    total = f.reduce("reduce_sum", f.unary("exp", f.sub(x, shift)), axes, keep=True)
    return layout.reshape(f.add(f.unary("log", total), shift), call.shape)


def root(x: Value, degree: float = 2) -> Value:
    """As that of PyTorch's norms, its gradient at 0 is 0."""
    is_zero = f.equal(x, 0.0)
    safe = f.select(is_zero, 1.0, x)
    return f.select(is_zero, 0.0, f.unary("sqrt", safe) if degree == 2 else f.binary("pow", safe, 1 / degree))


@converts("linalg_vector_norm", "norm")
def norm(_: Call, x: Value, order: float | None = 2, dims: Dims = None, keep: bool = False) -> Value:
    axes, order = _axes(x, dims), 2 if order is None else order
    if order == 0:
        return f.reduce("reduce_sum", f.cast(x, "bool"), axes, keep)
    if order == 1 or math.isinf(order):
        op = "reduce_sum" if order == 1 else "reduce_max" if order > 0 else "reduce_min"
        return f.reduce(op, f.same_type("abs", x), axes, keep)
    powers = f.mul(x, x) if order == 2 else f.binary("pow", f.same_type("abs", x), order)
    return root(f.reduce("reduce_sum", powers, axes, keep), order)


@converts("cosine_similarity")
def cosine_similarity(call: Call, a: Value, b: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    rank = max(a.rank, b.rank)
    length = layout.common_shape([a, b])[dim]
    units = []
    for given in (a, b):
        x = layout.with_rank(given, rank)
        x = layout.broadcast(x, layout.resized(x.shape, dim % rank, length))
        units.append(f.div(x, f.same_type("clip", norm(call, x, 2, dim, keep=True), min=eps)))
    letters = string.ascii_lowercase[:rank]
    return f.einsum(f"{letters},{letters}->{letters.replace(letters[dim], '')}", *units)


@converts("cdist", "_cdist_forward")
def distances(call: Call, a: Value, b: Value, order: float = 2, mode: int | None = None) -> Value:
    """As in PyTorch, those of many rows come from a matmul."""
    if order != 2 or mode == 2 or max(a.shape[-2], b.shape[-2]) <= 25:
        return norm(call, f.sub(layout.unsqueeze(a, -2), layout.unsqueeze(b, -3)), order, -1)
    of_a, of_b = (f.reduce("reduce_sum", f.mul(x, x), [-1], keep=True) for x in (a, b))
    products = f.matmul(a, shapes.transpose(call, b, -1, -2))
    squares = f.sub(f.add(of_a, shapes.transpose(call, of_b, -1, -2)), f.mul(products, 2.0))
    squares = f.select(shapes.above_diagonal(squares), squares, 0.0) if a.key == b.key else squares
    return root(f.same_type("clip", squares, min=0))


def _degrees_of_freedom(x: Value, axes: Sequence[int], correction: float) -> f.Operand:
    count = f.count_over(x, axes)
    return f.sub(count, correction) if isinstance(count, Value) else count - correction


def variance(x: Value, axes: Sequence[int], correction: float, keep: bool) -> Value:
    centered = f.sub(x, f.reduce("reduce_mean", x, axes, keep=True))
    return f.div(
        f.reduce("reduce_sum", f.mul(centered, centered), axes, keep), _degrees_of_freedom(x, axes, correction)
    )


@converts("var.correction")
def var(_: Call, x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False) -> Value:
    return variance(x, _axes(x, dims), 1 if correction is None else correction, keepdim)


@converts("std.correction")
def std(call: Call, x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False) -> Value:
    return root(var(call, x, dims, correction, keepdim))


@converts("var_mean.correction")
def var_mean(
    call: Call, x: Value, dims: Dims = None, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    return [var(call, x, dims, correction, keepdim), f.reduce("reduce_mean", x, _axes(x, dims), keepdim)]


@converts("cov")
def covariance(_: Call, x: Value, correction: int = 1) -> Value:
    centered = f.sub(x, f.reduce("reduce_mean", x, [-1], keep=True))
    products = f.einsum("in,jn->ij" if x.rank == 2 else "n,n->", centered, centered)
    return f.div(products, _degrees_of_freedom(x, [x.rank - 1], correction))


@converts("matmul", "mm", "bmm", "mv", "dot")
def matmul(_: Call, a: Value, b: Value) -> Value:
    return f.matmul(a, b)


@converts("addmm", "baddbmm", "addmv")
def add_product(_: Call, x: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    product = f.mul(f.matmul(a, b), alpha)
    return product if beta == 0 else f.add(f.mul(x, beta), product)


@converts("tensordot")
def tensordot(_: Call, a: Value, b: Value, of_a: Sequence[int], of_b: Sequence[int]) -> Value:
    left, right = string.ascii_lowercase[: a.rank], list(string.ascii_lowercase[a.rank : a.rank + b.rank])
    for own, other in zip(of_a, of_b, strict=True):
        right[other] = left[own]
    letters = left + "".join(right)
    return f.einsum(f"{left},{''.join(right)}->{''.join(c for c in letters if letters.count(c) == 1)}", a, b)


def _spelled_out(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, without an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    widths = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(widths)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    spelled = [term.replace("...", spare[len(spare) - width :]) for term, width in zip(terms, widths, strict=True)]
    return spelled, result.replace("...", spare)


@converts("einsum")
def einsum(call: Call, equation: str, operands: Sequence[Value], path: object = None) -> Value | None:
    if call.dtype != "float32":
        raise Unsupported("it multiplies tensors of integers; make them floats")
    terms, result = _spelled_out(equation, operands)
    if any(len(set(term)) < len(term) for term in terms):
        return None
    if len(operands) == 1:
        return f.einsum(f"{terms[0]}->{result}", operands[0])
    product, letters = operands[0], terms[0]
    for i in range(1, len(operands)):
        later = "".join(terms[i + 1 :])
        kept = "".join(c for c in dict.fromkeys(letters + terms[i]) if c in later + result)
        kept = kept if i + 1 < len(operands) else result
        product, letters = f.einsum(f"{letters},{terms[i]}->{kept}", product, operands[i]), kept
    return product


@converts("bilinear")
def bilinear(call: Call, a: Value, b: Value, weight: Value, bias: Value | None = None) -> Value:
    product = einsum(call, "...i,oij,...j->...o", [a, weight, b])
    assert product is not None
    return product if bias is None else f.add(product, bias)
