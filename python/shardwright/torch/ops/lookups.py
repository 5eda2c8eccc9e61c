"""Embeddings, and the jagged tensors that TorchRec looks up."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Samples, Unsupported, Value, arrangement, mask_of, outer_of
from shardwright.torch.ops.table import Call, converts, rehearses

_COMBINERS = ["sum", "mean", "max"]


def _with_padding(ids: Value) -> Value:
    """With -1 where PyTorch has no id."""
    for axis, size in enumerate(ids.shape):
        mask = f.chosen_along(ids, axis)
        if mask is not None and not _is_padded_input(ids, size):
            ids = f.select(mask, ids, -1)
    return ids


def _is_padded_input(ids: Value, size: int) -> bool:
    mask = mask_of(size)
    assert mask is not None
    own, test = (x.node.inputs[0].node if x.node.op == "reshape" else x.node for x in (ids, mask))
    if own.op != "input" or test.op != "not_equal":
        return False
    return test.inputs[0].node is own and test.inputs[1].constant is not None and bool(test.inputs[1].constant == -1)


def look_up(table: Value, ids: Value, padding_idx: int = -1) -> Value:
    graph, width = table.graph, table.shape[1]
    if not graph.can_hold(table) or len(ids.batch_axes) != 1:
        rows = f.take(table, ids, 0)
        if padding_idx < 0:
            return rows
        return f.select(layout.unsqueeze(f.equal(ids, padding_idx), -1), f.stop_gradient(rows), rows)
    axis = ids.batch_axes[0]
    first = layout.move_axis(_with_padding(ids), axis, 0)
    each = first.shape[0] // graph.batch
    by_sample = layout.reshape(first.bare(), (graph.batch, *([each] if each > 1 else []), *first.shape[1:]))
    attributes = {"padding_idx": padding_idx} if padding_idx >= 0 else {}
    rows = graph.add("embedding", [by_sample], (*by_sample.shape, width), "float32", {"table": table}, **attributes)
    return layout.move_axis(layout.reshape(rows, (*first.shape, width)).seen_as((*first.shape, width)), 0, axis)


def _refuse_scaling(scales: bool) -> None:
    if scales:
        raise Unsupported("scale_grad_by_freq has no counterpart; turn it off")


@converts("embedding")
def embedding(
    _: Call, table: Value, ids: Value, padding_idx: int = -1, scales: bool = False, _sparse: bool = False
) -> Value:
    _refuse_scaling(scales)
    return look_up(table, ids, padding_idx)


def _bag_length(flat: Value, offsets: torch.Tensor, bags: int) -> int:
    """While a module is traced, all bags of one input are as long as they can be."""
    length = flat.shape[0] // bags
    # Those that the module cut out of a padded matrix have the offsets of their mask.
    is_real = flat.graph.traced_masks.get(arrangement(flat.shape[0]), torch.ones(flat.shape[0])).long()
    starts = (is_real.cumsum(0) - is_real)[:: max(length, 1)]
    if (
        bags * length != flat.shape[0]
        or not torch.equal(offsets[:bags].long(), starts)
        or (flat.batch_axes and not flat.graph.is_batch(bags))
    ):
        raise Unsupported(
            "its offsets are not those of the bags that forward was given; pass the ids with their own offsets or "
            "lengths, or as a padded matrix with padding_idx"
        )
    return length


def _pooled_by_hand(table: Value, ids: Value, weights: Value | None, combiner: str) -> Value:
    """For a weight that is no table."""
    is_real = layout.unsqueeze(f.binary("not_equal", ids, -1), -1)
    rows = f.take(table, ids, 0)
    count = f.reduce("reduce_sum", f.cast(is_real, "float32"), [-2])
    if combiner == "max":
        return f.select(count, f.reduce("reduce_max", f.select(is_real, rows, -math.inf), [-2]), 0.0)
    rows = rows if weights is None else f.mul(rows, layout.unsqueeze(weights, -1))
    total = f.reduce("reduce_sum", f.select(is_real, rows, 0.0), [-2])
    return total if combiner == "sum" else f.div(total, f.binary("maximum", count, 1.0))


@converts("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    table: Value,
    flat: Value,
    _offsets: Value,
    scales: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    flat_weights: Value | None = None,
    _includes_last: bool = False,
    padding_idx: int | None = None,
) -> list[Value | None]:
    _refuse_scaling(scales)
    graph, bags = call.graph, call.shape[0]
    length = _bag_length(flat, call.arguments[2], bags)
    outer = outer_of(flat.shape[0])
    each = bags // graph.batch
    shape = (graph.batch, *([each] if each > 1 else []), length) if flat.batch_axes else (bags, length)
    if flat_weights is not None:
        layout.common_shape([flat, flat_weights])
    ids = layout.reshape(_with_padding(flat).bare(), shape)
    weights = flat_weights and layout.reshape(flat_weights.bare(), shape)
    skipped = {} if padding_idx is None or padding_idx == -1 else {"padding_idx": padding_idx % table.shape[0]}
    if graph.can_hold(table) and flat.batch_axes:
        inputs = [ids] if weights is None else [ids, weights]
        pooled_shape = (*shape[:-1], table.shape[1])
        pooled = graph.add(
            "embedding_bag", inputs, pooled_shape, "float32", {"table": table}, combiner=_COMBINERS[mode], **skipped
        )
    else:
        ids = f.select(f.equal(ids, skipped["padding_idx"]), -1, ids) if skipped else ids
        pooled = _pooled_by_hand(table, ids, weights, _COMBINERS[mode])
    rows = layout.reshape(pooled, call.shape)
    return [rows if outer == 1 else rows.seen_as((Samples(bags, outer), call.shape[1])), None, None, None]


def unflattened(flat: Value, padding: float) -> Value:
    """[batch, length, ...] from the values of a jagged tensor."""
    if outer_of(flat.shape[0]) != 1 or flat.batch_axes[:1] != [0]:
        raise Unsupported("its values are not those of one jagged input; pad each feature by itself")
    every = f.only_chosen(flat, [0], padding)
    return layout.reshape(every, (flat.graph.batch, flat.shape[0] // flat.graph.batch, *flat.shape[1:]))


@converts("jagged_to_padded_dense")
def jagged_to_padded_dense(
    call: Call, flat: Value, offsets: Sequence[Value], lengths: Sequence[int], padding: float = 0
) -> Value:
    if len(offsets) != 1:
        raise Unsupported("it pads several jagged axes; pad one")
    length = _bag_length(flat, call.arguments[1][0], call.shape[0])
    dense = layout.cut(unflattened(flat, padding), 1, 0, lengths[0])
    return f.padded(dense, 1, 0, max(lengths[0] - length, 0), padding)


@converts("jagged_2d_to_dense")
def jagged_2d_to_dense(call: Call, flat: Value, offsets: Value, length: int, padding: float = 0) -> Value:
    listed = Call(call.graph, call.shape, call.dtype, [call.arguments[0], [call.arguments[1]]])
    return jagged_to_padded_dense(listed, flat, [offsets], [length], padding)


converts("jagged_1d_to_dense")(jagged_2d_to_dense)


@converts("permute_pooled_embs_auto_grad", "permute_pooled_embs")
def permute_pooled(call: Call, x: Value, *_tables: Any) -> Value:
    starts, order = (call.arguments[i].tolist() for i in (1, 2))
    return layout.concat([layout.cut(x, 1, starts[part], starts[part + 1]) for part in order], 1)


@converts("permute_multi_embedding")
def permute_several(call: Call, pooled: Sequence[Value], *_tables: Any) -> list[Value]:
    """Each move has the tensor from which and to which, the start in each, and its length."""
    moves = sorted(call.arguments[1].tolist(), key=lambda move: move[3])
    parts = [(to, layout.cut(pooled[source], 1, start, start + length)) for source, to, start, _, length, *_ in moves]
    return [layout.concat([part for to, part in parts if to == own], 1) for own in range(len(call.arguments[4]))]


@rehearses("offsets_range")
def _all_first(_values: Any, _offsets: torch.Tensor, count: int) -> Sequence[Any]:
    """A bag that is traced may be longer than any that the module has weights for."""
    return torch.arange(count), count


@converts("offsets_range")
def positions_in_bags(call: Call, offsets: Value, _count: int) -> Value:
    if not offsets.parts("offsets") or offsets.node.refusal is None:
        raise Unsupported("its offsets are not those of an argument; give it the argument's own")
    graph, parts = call.graph, []
    for flat in offsets.parts("offsets"):
        length = flat.shape[0] // graph.batch
        each = layout.broadcast(f.positions(graph, length), (graph.batch, length))
        parts.append(layout.reshape(each, flat.shape).seen_as(flat.shape))
    return layout.laid_end_to_end(parts, offsets.node.refusal)
