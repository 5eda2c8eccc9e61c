"""Linear layers, norms, dropout, attention and windows. A layer keeps its parameters where nothing else uses them."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Unsupported, Value, mask_of
from shardwright.torch.ops import reductions, shapes
from shardwright.torch.ops.table import Call, converts


@converts("linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    graph = call.graph
    if weight.rank != 2 or x.rank - 1 in x.batch_axes or not graph.can_hold(weight):
        product = f.matmul(x, layout.transpose(weight, reversed(range(weight.rank))))
        return product if bias is None else f.add(product, bias)
    own_bias = bias if bias is not None and graph.can_hold(bias) and bias.shape == weight.shape[:1] else None
    attributes = {"units": weight.shape[0]} | ({"bias": False} if own_bias is None else {})
    shape = (*x.shape[:-1], weight.shape[0])
    result = graph.add("linear", [x], shape, "float32", {"weight": weight, "bias": own_bias}, **attributes)
    return result if bias is own_bias or bias is None else f.add(result, bias)


def _scaled(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else f.mul(x, weight)
    return x if bias is None else f.add(x, bias)


def _standardized(x: Value, axes: Sequence[int], eps: float) -> Value:
    centered = f.sub(x, f.reduce("reduce_mean", x, axes, keep=True))
    return f.mul(centered, f.unary("rsqrt", f.add(reductions.variance(x, axes, 0, keep=True), eps)))


def _is_affine(weight: Value | None, bias: Value | None) -> bool:
    return weight is not None and bias is not None and weight.rank == 1 and weight.graph.can_hold(weight, bias)


@converts("layer_norm")
def layer_norm(
    call: Call,
    x: Value,
    sizes: Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    if _is_affine(weight, bias):
        return call.graph.add("layer_norm", [x], x.shape, "float32", {"weight": weight, "bias": bias}, eps=eps)
    return _scaled(_standardized(x, range(x.rank - len(sizes), x.rank), eps), weight, bias)


@converts("group_norm")
def group_norm(
    _: Call,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    grouped = layout.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    normal = layout.move_axis(layout.reshape(_standardized(grouped, [2], eps), x.shape), 1, -1)
    return layout.move_axis(_scaled(normal, weight, bias), -1, 1)


@converts("batch_norm")
def batch_norm(
    call: Call,
    given: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    observes: bool,
    momentum: float,
    eps: float,
    _cudnn: bool,
) -> Value:
    graph, x = call.graph, layout.move_axis(given, 1, -1)
    name = mean.stored.name if mean and mean.stored else None
    if mean is None or variance is None:
        result = _scaled(_standardized(x, range(x.rank - 1), eps), weight, bias)
    elif not observes and (graph.training or name is None or name in graph.fixed_statistics):
        graph.fixed_statistics.add(name or "")
        result = _scaled(f.div(f.sub(x, mean), f.unary("sqrt", f.add(variance, eps))), weight, bias)
    else:
        if name is None or variance.stored is None or (observes and not graph.training):
            raise Unsupported("it moves statistics that are no buffers, or moves them in eval(); use nn.BatchNorm1d")
        if observes and any(map(mask_of, x.shape)):
            raise Unsupported("its statistics are over rows that a mask chose; normalize before choosing them")
        affine = _is_affine(weight, bias)
        holds = {"running_mean": mean, "running_var": variance} | ({"weight": weight, "bias": bias} if affine else {})
        attributes = {"eps": eps, "momentum": momentum} | ({} if affine else {"affine": False})
        result = graph.add("batch_norm", [x], x.shape, "float32", holds, **attributes)
        graph.moving_statistics += [result] if observes else []
        result = result if affine else _scaled(result, weight, bias)
    return layout.move_axis(result, -1, 1)


@converts("prelu")
def prelu(call: Call, x: Value, weight: Value) -> Value:
    count = math.prod(weight.shape)
    if call.graph.can_hold(weight) and weight.rank == 1 and (count == 1 or x.rank == 2):
        return call.graph.add("prelu", [x], x.shape, "float32", {"weight": weight}, num_parameters=count)
    slope = layout.reshape(weight, () if count == 1 else (count, *(1 for _ in x.shape[2:])))
    return f.select(f.binary("greater", x, 0), x, f.mul(x, slope))


@converts("dropout")
def dropout(call: Call, x: Value, chance: float, is_on: bool = True) -> Value:
    # A model that only predicts keeps its dropout, for whoever gives it a loss.
    is_kept = not call.graph.trains and not is_on
    if chance == 0 or not (is_on or is_kept):
        return x
    if call.graph.training or is_kept:
        return call.graph.add("dropout", [x], x.shape, "float32", p=chance)
    call.graph.note(f"The dropout {call.graph.place} is on in eval() too, where it is left out; pass it self.training.")
    return x


@converts("feature_dropout")
def feature_dropout(call: Call, x: Value, chance: float, is_on: bool) -> Value:
    kept = f.filled(call.graph, 1.0, (*x.shape[:2], *(1 for _ in x.shape[2:])))
    return f.mul(x, dropout(call, kept, chance, is_on))


@converts("scaled_dot_product_attention")
def attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    chance: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if enable_gqa:
        key, value = (shapes.repeat_interleave(call, x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scaled = f.mul(query, query.shape[-1] ** -0.5 if scale is None else scale)
    stacked = "abcdef"[: max(query.rank, key.rank) - 2]
    scores = f.einsum(
        f"{stacked[len(stacked) + 2 - query.rank :]}qx,{stacked[len(stacked) + 2 - key.rank :]}kx->{stacked}qk",
        scaled,
        key,
    )
    if is_causal:
        mask = shapes.tril(call, f.filled(call.graph, True, scores.shape[-2:], "bool"))
    if mask is None:
        return f.matmul(dropout(call, f.softmax(scores, -1), chance), value)
    # A query that sees no key gets 0.
    is_seen = mask if mask.dtype == "bool" else f.binary("not_equal", mask, -math.inf)
    sees_any = f.any_along(is_seen, [-1], keep=True)
    hidden = f.select(mask, 0.0, -math.inf) if mask.dtype == "bool" else mask
    weights = f.softmax(f.add(scores, f.select(sees_any, hidden, 0.0)), -1)
    return f.select(sees_any, f.matmul(dropout(call, weights, chance), value), 0.0)


def _each(given: Sequence[int], count: int) -> list[int]:
    return list(given) * count if len(given) == 1 else list(given)


def _windows(
    x: Value,
    sizes: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    fill: float,
) -> Value:
    """[..., *space] as [..., *places, *window]."""
    first, count = x.rank - len(sizes), len(sizes)
    for i, (step, gap) in enumerate(zip(_each(stride, count), _each(dilation, count), strict=True)):
        x = shapes.unfold(None, f.padded(x, first + i, *padding[i], fill), first + i, sizes[i], step, gap)
    return x


@converts("conv1d", "conv2d", "conv3d")
def convolution(
    _: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Value:
    window = weight.shape[2:]
    count = len(window)
    spans = [(size - 1) * gap for size, gap in zip(window, _each(dilation, count), strict=True)]
    if isinstance(padding, str):
        ends = [(span // 2, span - span // 2) if padding == "same" else (0, 0) for span in spans]
    else:
        ends = [(size, size) for size in _each(padding, count)]
    windows = _windows(layout.with_rank(x, weight.rank), window, stride, ends, dilation, 0)
    places, within = "hwd"[:count], "uvt"[:count]
    if groups == 1:
        result = f.einsum(f"bi{places}{within},oi{within}->bo{places}", windows, weight)
    else:
        windows = layout.reshape(windows, (windows.shape[0], groups, weight.shape[1], *windows.shape[2:]))
        grouped = layout.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
        result = f.einsum(f"bgi{places}{within},goi{within}->bgo{places}", windows, grouped)
        result = layout.reshape(result, (result.shape[0], weight.shape[0], *result.shape[3:]))
    result = result if bias is None else f.add(result, layout.reshape(bias, (*bias.shape, *[1] * count)))
    return layout.reshape(result, result.shape[weight.rank - x.rank :])


@converts("convolution")
def any_convolution(call: Call, *arguments: Any) -> Value:
    *usual, is_transposed, _output_padding, groups = arguments
    if is_transposed:
        raise Unsupported("it is a transposed convolution; repeat the positions, and use a plain one")
    return convolution(call, *usual, groups=groups)  # type: ignore[misc]


def _pooling_windows(
    call: Call,
    count: int,
    x: Value,
    given: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    fill: float,
) -> Value:
    """With each window along the last axis. The shape of the result says whether a last, partial one counts."""
    sizes, steps, gaps = _each(given, count), _each(stride or given, count), _each(dilation, count)
    ends = []
    for i, before in enumerate(_each(padding, count)):
        needed = (call.shape[i - count] - 1) * steps[i] + (sizes[i] - 1) * gaps[i] + 1
        ends.append((before, max(needed - before - x.shape[i - count], 0)))
    return layout.reshape(_windows(x, sizes, steps, ends, gaps, fill), (*call.shape, math.prod(sizes)))


def _pools(count: int) -> None:
    @converts(f"max_pool{count}d")
    def max_pool(
        call: Call,
        x: Value,
        sizes: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        _rounds_up: bool = False,
    ) -> Value | None:
        windows = _pooling_windows(call, count, x, sizes, stride, padding, dilation, -math.inf)
        return reductions.extreme(True, call, windows, -1)[0]

    @converts(f"avg_pool{count}d")
    def avg_pool(
        call: Call,
        x: Value,
        sizes: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        rounds_up: bool = False,
        counts_padding: bool = True,
        divisor: int | None = None,
    ) -> Value:
        windows = _pooling_windows(call, count, x, sizes, stride, padding, (1,), 0)
        if not (rounds_up or divisor or (any(padding) and not counts_padding)):
            return f.reduce("reduce_mean", windows, [-1])
        # PyTorch tells each window's divisor. An axis of size 1 makes one dimension two.
        lead = [[1], [1], [0]] if count == 1 else [[], [], []]
        window = [own + _each(given, count) for own, given in zip(lead, (sizes, stride or sizes, padding), strict=True)]
        ones = torch.ones(1, *lead[0], *x.shape[-count:])
        means, sums = (torch.ops.aten.avg_pool2d(ones, *window, rounds_up, counts_padding, own) for own in (divisor, 1))
        return f.mul(
            f.reduce("reduce_sum", windows, [-1]), call.graph.constant((means / sums).view(call.shape[-count:]))
        )


_pools(1)
_pools(2)
