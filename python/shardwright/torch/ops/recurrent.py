"""GRUs and LSTMs, and the packed sequences that they take."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Samples, Unsupported, Value, mask_of, outer_of
from shardwright.torch.ops.layers import dropout
from shardwright.torch.ops.table import Call, converts, rehearses

_SUFFIXES = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]


def _packed(x: Value, size: Samples) -> Value:
    return layout.reshape(x, (size, *x.shape[2:])).seen_as((size, *x.shape[2:]))


def _unpacked(data: Value) -> tuple[Value, Value]:
    """[batch, length, ...], and its mask."""
    size = data.shape[0]
    mask = mask_of(size)
    if mask is None:
        raise Unsupported("its sequences did not come from pack_padded_sequence; pack them with that")
    shape = (data.graph.batch, outer_of(size))
    return layout.reshape(data.bare(), (*shape, *data.shape[1:])), layout.reshape(mask, shape)


@rehearses("_pack_padded_sequence")
def _at_full_length(_values: Any, x: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> Sequence[Any]:
    return x, torch.full_like(lengths, x.shape[batch_first]), batch_first


@converts("_pack_padded_sequence")
def pack(call: Call, x: Value, lengths: Value, batch_first: bool) -> list[Value]:
    x = x if batch_first else layout.move_axis(x, 1, 0)
    batch, length = x.shape[:2]
    if batch != call.graph.batch:
        raise Unsupported("it packs several sequences for each sample; pack one, or use padded sequences")
    mask = call.graph.add("sequence_mask", [lengths], (batch, length), "bool", max_length=length)
    size = Samples(batch * length, length, layout.reshape(mask, (batch * length,)))
    return [_packed(x, size), call.graph.constant(torch.full((length,), batch))]


@converts("_pad_packed_sequence")
def pad(call: Call, data: Value, _sizes: Value, batch_first: bool, padding: float, total: int) -> list[Value]:
    call.graph.note(
        f"pad_packed_sequence {call.graph.place} gives the length that was packed, also where no sequence of a batch "
        "is that long."
    )
    x, mask = _unpacked(data)
    x = f.select(layout.reshape(mask, (*mask.shape, *[1] * (x.rank - 2))), x, padding)
    x = f.padded(x, 1, 0, max(total - x.shape[1], 0), padding)
    return [x if batch_first else layout.move_axis(x, 0, 1), f.reduce("reduce_sum", mask, [1])]


def _one_direction(op: str, x: Value, mask: Value | None, parameters: Sequence[Value], backwards: bool) -> list[Value]:
    """The states at all positions, and then the last ones."""
    step = -1 if backwards else 1
    inputs = [layout.cut(own, 1, None, None, step) for own in (x, mask) if own is not None]
    units = parameters[1].shape[1]
    attributes = {"units": units} | ({} if len(parameters) == 4 else {"bias": False})
    holds = dict(zip(_SUFFIXES, parameters, strict=False))
    states = replace(x.graph.add(op, inputs, (*x.shape[:2], units), "float32", holds, **attributes), result=0)
    last = [replace(states, shape=(x.shape[0], units), result=i) for i in range(1, 2 if op == "gru" else 3)]
    return [layout.cut(states, 1, None, None, step), *last]


def _layers(
    op: str,
    call: Call,
    x: Value,
    mask: Value | None,
    start: Value | Sequence[Value],
    parameters: Sequence[Value],
    has_biases: bool,
    layers: int,
    chance: float,
    training: bool,
    bidirectional: bool,
) -> list[Value] | None:
    """None for what our op does not do: a first state that is not 0, projections, and tied weights."""
    starts = [(own.stretched or own).constant for own in ([start] if isinstance(start, Value) else start)]
    each, directions = 4 if has_biases else 2, 2 if bidirectional else 1
    if any(own is None or own.any() for own in starts) or len(parameters) != each * layers * directions:
        return None
    if not call.graph.can_hold(*parameters) or x.batch_axes != [0]:
        return None
    last = []
    for layer in range(layers):
        x = dropout(call, x, chance if layer else 0, training)
        firsts = [(layer * directions + way) * each for way in range(directions)]
        results = [_one_direction(op, x, mask, parameters[i : i + each], i != firsts[0]) for i in firsts]
        x = layout.concat([own[0] for own in results], 2)
        last += [own[1:] for own in results]
    return [x, *(layout.stack(states, 0) for states in zip(*last, strict=True))]


def _padded(op: str, call: Call, x: Value, *arguments: Any) -> list[Value] | None:
    *others, batch_first = arguments
    results = _layers(op, call, x if batch_first else layout.move_axis(x, 1, 0), None, *others)
    return results and [results[0] if batch_first else layout.move_axis(results[0], 0, 1), *results[1:]]


def _of_packed(op: str, call: Call, data: Value, _sizes: Value, *arguments: Any) -> list[Value]:
    results = _layers(op, call, *_unpacked(data), *arguments)
    if results is None:
        raise Unsupported("packed sequences go only with a first state of 0 and plain weights; use padded sequences")
    assert isinstance(data.shape[0], Samples)
    return [_packed(results[0], data.shape[0]), *results[1:]]


for _op in ("gru", "lstm"):
    converts(f"{_op}.input")(partial(_padded, _op))
    converts(f"{_op}.data")(partial(_of_packed, _op))
